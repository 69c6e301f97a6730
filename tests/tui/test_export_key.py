import pytest

from tests.support.driving import driving, opscope
from tests.support.kernels import write_ranks


@pytest.mark.parametrize(
    ("ranks", "working", "saved_in"),
    [([0, 1], "job", "home"), ([0], "job", "home"), ([0], "job/rank0_ascend_pt", "home"), ([0], "", "")],
)
async def test_the_export_key_never_offers_the_jobs_folder(tmp_path, monkeypatch, ranks, working, saved_in):
    job = write_ranks(tmp_path / "job", ranks)
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / working)
    async with driving(job) as app:
        assert "Wrote 10 tasks" in await app.press("4", "e", "enter")
    assert list(tmp_path.rglob("opscope-*")) == [tmp_path / saved_in / "opscope-trace.json"]


async def test_the_diff_tab_writes_the_commands_page_and_into_neither_run(tmp_path, monkeypatch):
    base, new = (write_ranks(tmp_path / name, [0]) for name in ("base", "new"))
    monkeypatch.chdir(tmp_path)
    async with driving(base, new) as app:
        assert "Wrote the diff" in await app.press("e", "enter")
        await app.press("e", "ctrl+u")
        assert "is in the profile" in " ".join((await app.type("base/rank0_ascend_pt/a.html\r")).split())
    written = (tmp_path / "opscope-diff.html").read_text()
    assert written.strip() == opscope("diff", base, new, "--format", "html").out.strip()

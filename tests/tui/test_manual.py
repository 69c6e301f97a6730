"""The manual's commands, queries and programs run, and its links lead somewhere."""

import re
import shlex

import pytest

import opscope_engine
from opscope_engine.synthetic import JobSpec, write_job
from tests.support.driving import opscope
from tests.support.manual import ROOT, SQL_PAGE, sql_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language, pages=PAGES):
    return [code for page in pages for code in re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())]


# Dask and the operator store need a cluster and a store, which their own tests set up.
COMMANDS = [
    text.removeprefix("scripts/run ")
    for block in blocks("sh")
    for text in block.splitlines()
    if re.match("(scripts/run )?opscope", text) and not re.search("/shared/|explain", text)
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    from tests.support.raw_capture import write_long_capture

    root = tmp_path_factory.mktemp("manual")
    job = write_job(root / "job", JobSpec(ranks=2))
    raw = write_long_capture(root, 50)
    return {
        "FOLDER": job,
        "PATH": job,
        "BASE": job,
        "NEW": write_job(root / "new", JobSpec(ranks=2, seed=1)),
        "PROF_FOLDER": raw,
    }


@pytest.mark.parametrize("command", COMMANDS)
def test_commands(command, folders, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = opscope(*(folders.get(word, word) for word in shlex.split(command, comments=True)[1:]))
    assert outcome.status == 0, outcome.err
    assert outcome.out or list(tmp_path.iterdir())


@pytest.mark.parametrize("query", blocks("sql"))
def test_queries(query, folders):
    assert len(opscope_engine.open_profile(folders["FOLDER"]).sql(query)) > 0


def test_the_python_page(folders, capsys):
    page = ROOT / "docs" / "python-api.md"
    exec(blocks("python", [page])[0].replace("FOLDER", str(folders["FOLDER"])), {})
    assert "MatMul" in capsys.readouterr().out
    assert [name for name in opscope_engine.__all__ if not re.search(rf"\b{name}\b", page.read_text())] == []


@pytest.mark.parametrize("text", blocks("toml"))
def test_settings(text, folders, tmp_path, monkeypatch):
    (tmp_path / "settings.toml").write_text(text)
    monkeypatch.setenv("OPSCOPE_CONFIG", str(tmp_path / "settings.toml"))
    assert opscope("ops", folders["FOLDER"]).status == 0


def test_the_sql_page_lists_the_schema():
    assert SQL_PAGE.read_text() == sql_page(), "run python -m tests.support.manual"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_every_page(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()

import io
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
import zipfile

import pytest

from opscope_engine import Options, ProfileError, find_runs, open_profile, open_run
from opscope_engine.core.errors import Cancelled
from opscope_engine.core.jobs import Job
from opscope_engine.formats import archives, unpacking
from opscope_engine.query import staged
from opscope_engine.store.scratch import Scratch, _remove_abandoned
from tests.support.archives import packed, report_of
from tests.support.driving import opscope
from tests.support.jobs import write_workers
from tests.support.kernels import EPOCH_US, STEP, write_ranks

HOUR_US = 3_600_000_000
FORMS = ("zip", "tar", "tar.gz", "tar.xz", "tar.bz2")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def job(tmp_path):
    write_workers(tmp_path / "job")
    return tmp_path / "job"


def files_in(folder):
    return [path for path in folder.rglob("*") if path.is_file() and path.name != ".scratch-lock"]


def ranks(profile):
    return [device.rank for device in profile.devices]


def add(tar, name, kind=tarfile.REGTYPE, target="", content=b""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.size = kind, target, len(content)
    tar.addfile(info, io.BytesIO(content))


@pytest.mark.parametrize("form", FORMS)
def test_each_form_opens_whatever_its_name_and_leaves_nothing(form, tmp_path, scratch):
    job = write_ranks(tmp_path / "job")
    archive = packed(job, tmp_path / f"a.{form}").rename(tmp_path / "download")
    with open_profile(archive) as profile:
        assert (profile.name, profile.run.path, ranks(profile), profile.notes) == ("job", archive / "job", [0, 1], [])
        assert not files_in(scratch)
    assert not any(scratch.iterdir()) and set(tmp_path.iterdir()) == {archive, job, scratch}


def test_the_report_is_the_folders_and_comes_again_without_unpacking(job, tmp_path, monkeypatch):
    cut = min(job.iterdir())
    cut.write_bytes(cut.read_bytes()[:-40])
    (job / "rank9.json").touch()
    archive, expected = packed(job, tmp_path / "a.zip"), report_of(job)
    assert len(expected[1]["notes"]) >= 2
    assert report_of(archive, archive / "job") == expected
    monkeypatch.delattr(unpacking, "unpack")
    assert report_of(archive, archive / "job") == expected


def test_an_archive_that_changed_is_read_again_and_no_cache_means_none(job, tmp_path):
    archive = packed(job, tmp_path / "a.tgz")
    runs = find_runs(archive)
    assert ranks(open_profile(archive)) == [0, 1]
    max(job.iterdir()).unlink()
    assert ranks(open_profile(packed(job, archive))) == [0]
    options = Options(cache=False, cache_dir=tmp_path / "cache")
    assert ranks(open_profile(archive, options)) == [0] and not options.cache_dir.exists()
    with pytest.raises(ProfileError, match="changed while it was read"):
        open_run(runs[0], options)


@pytest.mark.parametrize("form", ("zip", "tar"))
def test_runs_sort_as_in_the_folder_and_each_opens_by_its_path(form, tmp_path):
    write_ranks(tmp_path / "all" / "b_new", (0, 1), start_us=EPOCH_US + HOUR_US)
    write_ranks(tmp_path / "all" / "c_old", (0, 1, 2))
    (stub := tmp_path / "all" / "stub.csv").touch()
    os.utime(stub, (10**9, 10**9))
    archive = packed(tmp_path / "all", tmp_path / f"a.{form}", ".")
    profile = open_profile(archive)
    assert (profile.run.path, ranks(profile), profile.unread) == (archive / "b_new", [0, 1], ())
    assert [ranks(open_run(run)) for run in profile.other_runs] == [[0, 1, 2]]
    assert ranks(open_profile(archive / "c_old")) == [0, 1, 2]
    with pytest.raises(ProfileError, match=f"^{archive}/d: no such file"):
        open_profile(archive / "d")


def test_stages_share_one_unpacking(job, tmp_path, scratch, monkeypatch):
    monkeypatch.setattr(staged, "LEAST_STAGED_BYTES", 0)
    calls, unpack = [], unpacking.unpack
    monkeypatch.setattr(unpacking, "unpack", lambda *given: calls.append(given) or unpack(*given))
    [run] = find_runs(packed(job, tmp_path / "a.zip"))
    assert [ranks(profile) for profile in staged.open_in_stages(run, Options())] == [[0], [0], [0, 1]]
    assert len(calls) == 1 and not files_in(scratch)


def test_two_archives_compare_and_an_export_never_replaces_one(tmp_path):
    job = write_ranks(tmp_path / "job", [0])
    write_ranks(tmp_path / "slow", [0], rows=STEP[:-1])
    base, new = packed(job, tmp_path / "base.zip"), packed(tmp_path / "slow", tmp_path / "new.tgz")
    of_folders = opscope("diff", job, tmp_path / "slow", "--format", "json").out
    of_archives = opscope("diff", base, new, "--format", "json").out
    assert json.loads(of_archives.replace("/base.zip", "").replace("/new.tgz", "")) == json.loads(of_folders)
    content = (archive := base.rename(tmp_path / "base.json")).read_bytes()
    outcome = opscope("export", archive, archive, "--force")
    assert outcome.status == 2 and "never written to" in outcome.err and archive.read_bytes() == content


def test_zips_from_other_systems(job, tmp_path):
    first, second = (path.read_bytes() for path in sorted(job.iterdir()))
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as opened:
        opened.writestr("../NAME/0.json", first)
        opened.writestr("..\\NAME\\1.json", second, zipfile.ZIP_LZMA)
        opened.writestr("../__MACOSX/NAME/._0.json", b"\0\5\26\7")
    archive.write_bytes(archive.read_bytes().replace(b"NAME", name := "训练".encode("gbk")))
    for _ in ("cold", "warm"):
        profile = open_profile(archive)
        assert (os.fsencode(profile.name), ranks(profile), profile.notes) == (name, [0, 1], [])


def test_a_job_in_a_hidden_folder_opens(job, tmp_path):
    assert ranks(open_profile(packed(job, tmp_path / "a.tar", "/home/me/.runs/job"))) == [0, 1]


def test_paths_and_links_never_lead_out_and_are_counted(job, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    write_workers(elsewhere := tmp_path / "elsewhere", ranks=(2,))
    with tarfile.open(archive := packed(job, tmp_path / "a.tar"), "a") as tar:
        add(tar, "../../../outside/up.txt")
        add(tar, "job/../../../../outside/up.txt")
        add(tar, f"{outside}/absolute.txt")
        add(tar, "job/door", tarfile.SYMTYPE, str(outside))
        add(tar, "job/door/through.txt")
        add(tar, "job/peer", tarfile.SYMTYPE, "../../../../elsewhere")
        add(tar, "job/hard.json", tarfile.LNKTYPE, str(min(elsewhere.iterdir())))
        add(tar, "latest", tarfile.SYMTYPE, "job")
        add(tar, "job/pipe.json", tarfile.FIFOTYPE)
        add(tar, "deep/" * 2000 + "x.txt")
    profile = open_profile(archive)
    assert ranks(profile) == [0, 1] and not profile.other_runs and not any(outside.iterdir())
    assert sorted(note.removeprefix(f"Left out {archive}: members ").split(",")[0] for note in profile.notes) == [
        "that are devices or pipes: 1",
        "that are links to nothing in it: 3",
        "whose paths clash or are too long: 1",
        "whose paths lead out of it: 2",
    ]


@pytest.mark.parametrize("form", FORMS)
def test_a_cut_archive_says_so_and_any_damage_gets_a_message(form, job, tmp_path, scratch):
    whole, chance = packed(job, archive := tmp_path / f"a.{form}").read_bytes(), random.Random(form)
    for length in (1024, 2000) if form == "tar" else (30, len(whole) // 2, len(whole) - 3):
        archive.write_bytes(whole[:length])
        with pytest.raises(ProfileError, match=f"^{archive}: the archive is cut short or damaged"):
            find_runs(archive)
    for at in chance.sample(range(len(whole)), 25):
        archive.write_bytes(whole[:at] + chance.randbytes(2) + whole[at + 2 :])
        try:
            find_runs(archive, Options(cache=False))
        except ProfileError as error:
            assert str(error).startswith(str(archive)) and str(scratch) not in str(error)
    assert not any(scratch.iterdir())


def test_an_encrypted_zip_says_so(job, tmp_path):
    content = bytearray(packed(job, archive := tmp_path / "a.zip").read_bytes())
    content[content.index(b"PK\1\2") + 8] |= 1
    archive.write_bytes(content)
    with pytest.raises(ProfileError, match="is encrypted"):
        open_profile(archive)


@pytest.mark.parametrize("form", ("zip", "tgz"))
@pytest.mark.parametrize(
    ("limit", "message"),
    [("MAX_MEMBERS", "1 members"), ("MAX_UNPACKED_BYTES", "GiB"), ("ANY_RATIO_BYTES", "300 times")],
)
def test_limits(form, limit, message, job, tmp_path, scratch, monkeypatch):
    monkeypatch.setattr(archives, limit, 1)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr("a.json", bytes(1 << 21))
        opened.writestr("b.json", b"")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar:
        add(tar, "a.json", content=bytes(1 << 21))
        add(tar, "b.json")
    with pytest.raises(ProfileError, match=f"more than the limit of .*{message}"):
        open_profile(tmp_path / f"a.{form}")
    assert not any(scratch.iterdir())


def test_archives_in_a_folder_or_an_archive_stay_packed(job, tmp_path, monkeypatch):
    (heap := tmp_path / "heap").mkdir()
    packed(job, heap / "a.zip")
    with pytest.raises(ProfileError, match=r"1 archive, such as .*/b\.tar/heap/a\.zip\. Unpack the archive first"):
        open_profile(packed(heap, tmp_path / "b.tar"))
    monkeypatch.delattr(unpacking, "unpack")
    with pytest.raises(ProfileError, match=r"1 archive, such as .*/heap/a\.zip\. An archive opens when"):
        open_profile(heap)
    (heap / "a.zip").rename(job / "data.zip")
    assert ranks(open_profile(job)) == [0, 1]


def test_a_cancelled_job_leaves_nothing(job, tmp_path, scratch):
    archive = packed(job, tmp_path / "a.tgz")
    cancelled = Job(lambda _: cancelled.cancel())
    with pytest.raises(Cancelled):
        cancelled.run(lambda: open_profile(archive))
    assert not any(scratch.iterdir())


def test_what_a_killed_process_left_goes_with_the_next_scratch_folder(scratch):
    in_use = Scratch()
    # A copy has the lock's file, but no process holds it.
    left, elsewhere = (shutil.copytree(in_use.path, scratch / f"opscope-{name}") for name in ("left", "elsewhere"))
    next(elsewhere.iterdir()).write_text("another host")
    (own := scratch / "opscope-notes").mkdir()
    _remove_abandoned.cache_clear()
    Scratch().close()
    assert set(scratch.iterdir()) == {in_use.path, elsewhere, own} and not left.exists()
    in_use.close()


def test_a_signal_leaves_nothing(job, tmp_path, scratch):
    script = """
import signal
from opscope_engine.query import opening
from opscope_tui.cli import main
opening.group_runs = lambda *_: signal.raise_signal(signal.SIGTERM)
main()"""
    command = [sys.executable, "-c", script, "report", packed(job, tmp_path / "a.zip")]
    ended = subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}, check=False)
    assert ended.returncode == 128 + signal.SIGTERM and not any(scratch.iterdir())

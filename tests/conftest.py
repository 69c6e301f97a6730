import gc
import os
from pathlib import Path

import pytest

from opscope_tui.cli.tuning import tune_process
from tests.support.corpus import CORPUS

# As the command does, and before any test imports numpy, DuckDB or Textual.
tune_process()
# For the workers, which start after this. Planning a query makes many small allocations: 7% of a small test.
os.environ.setdefault("GLIBC_TUNABLES", "glibc.malloc.tcache_count=4000")


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """One folder for all the workers of a run."""
    own = tmp_path_factory.getbasetemp()
    return own if worker_id == "master" else own.parent


@pytest.fixture(autouse=True, scope="session")
def private_home(tmp_path_factory, common_folder):
    """No test sees the developer's settings or operator store."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("OPSCOPE_DEBUG", "1")
        patch.setenv("TERM", "xterm-256color")
        patch.setenv("LC_ALL", "C.UTF-8")
        # Where Python is told to keep no bytecode, each process that a test starts would compile opscope anew.
        if os.environ.get("PYTHONDONTWRITEBYTECODE"):
            patch.delenv("PYTHONDONTWRITEBYTECODE")
            patch.setenv("PYTHONPYCACHEPREFIX", str(common_folder / "bytecode"))
        # The processes that tests start are as a user's.
        patch.delenv("GLIBC_TUNABLES")
        for name in ("ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH", "NO_COLOR", "OPSCOPE_CONFIG", "COLUMNS"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True, scope="session")
def recycled_instances(tmp_path_factory):
    from tests.support.recycling import recycling

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("opscope_engine.query.profile.connect_for_queries", recycling(tmp_path_factory.mktemp("spills")))
        yield


@pytest.fixture(autouse=True, scope="module")
def cache_folder(request, tmp_path_factory, common_folder):
    """The corpus and the demo are indexed once in a run.

    The engine's many small profiles stay out of those caches, since every cold open measures the whole of its cache.
    """
    suite = request.path.parent.name
    folder = tmp_path_factory.mktemp("cache") if suite == "engine" else common_folder / f"cache-of-{suite}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSCOPE_CACHE_DIR", str(folder))
        yield


@pytest.fixture(scope="session")
def demo(common_folder):
    """The demo's profile, whose analyses its tests share."""
    from opscope_engine import Options, open_profile
    from opscope_engine.synthetic import demo_path

    cache = common_folder / "cache-of-tui"
    with open_profile(demo_path(cache), Options(cache_dir=cache)) as profile:
        yield profile


def pytest_collection_finish():
    """What the imports made lives to the end, so no collection need look at it."""
    gc.freeze()


def pytest_runtest_setup():
    """The last test's profiles are in cycles, which would keep their instances from being used again."""
    gc.collect(1)


def pytest_configure():
    if os.environ.get("OPSCOPE_REQUIRE_CORPUS") and not CORPUS.is_dir():
        raise pytest.UsageError(f"The corpus tests are required, and {CORPUS} is missing.")


def pytest_collection_modifyitems(items):
    if not CORPUS.is_dir():
        for item in items:
            if item.path.is_relative_to(Path(__file__).parent / "corpus"):
                item.add_marker(pytest.mark.skip(reason="no corpus; set OPSCOPE_CORPUS"))

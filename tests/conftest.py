import os
from pathlib import Path

import pytest

from tests.support.corpus import CORPUS


@pytest.fixture(autouse=True, scope="session")
def private_home(tmp_path_factory):
    """No test sees the developer's cache, settings or operator store."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPSCOPE_CACHE_DIR", str(home / "cache"))
        patch.setenv("XDG_CONFIG_HOME", str(home / "config"))
        patch.setenv("XDG_STATE_HOME", str(home / "state"))
        patch.setenv("OPSCOPE_DEBUG", "1")
        patch.setenv("TERM", "xterm-256color")
        patch.setenv("LC_ALL", "C.UTF-8")
        for name in ("ASCEND_OPP_PATH", "ASCEND_CUSTOM_OPP_PATH", "NO_COLOR", "OPSCOPE_CONFIG", "COLUMNS"):
            patch.delenv(name, raising=False)
        yield


def pytest_configure():
    if os.environ.get("OPSCOPE_REQUIRE_CORPUS") and not CORPUS.is_dir():
        raise pytest.UsageError(f"The corpus tests are required, and {CORPUS} is missing.")


def pytest_collection_modifyitems(items):
    if not CORPUS.is_dir():
        for item in items:
            if item.path.is_relative_to(Path(__file__).parent / "corpus"):
                item.add_marker(pytest.mark.skip(reason="no corpus; set OPSCOPE_CORPUS"))

"""The one optional settings file: theme, keys, peaks and limits."""

import os
from pathlib import Path
from typing import Any

from msgspec import Struct
from platformdirs.unix import Unix

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import parse_bytes

FOLDERS = Unix("opscope")
"""The XDG folders, on macOS too."""

_LIMITS = {"threads": "threads", "memory": "memory_limit_bytes", "cache": "cache_limit_bytes"}


class Settings(Struct, frozen=True):
    theme: str | None = None
    keys: dict[str, str] = {}
    """The keys of an action, by its id."""
    options: dict[str, Any] = {}
    """Fields of `Options`."""


def read_settings() -> Settings:
    path = Path(os.environ.get("OPSCOPE_CONFIG") or FOLDERS.user_config_path / "settings.toml")
    if not os.path.exists(path) and not os.environ.get("OPSCOPE_CONFIG"):  # noqa: PTH110
        return Settings()
    import tomllib

    try:
        return _checked(tomllib.loads(path.read_text("utf-8-sig")))
    except (OSError, ValueError, ProfileError) as error:
        raise ProfileError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _checked(data: dict[str, Any]) -> Settings:
    _check(data, "", {"theme": str, "keys": dict, "peaks": dict, "limits": dict})
    keys, peaks, limits = (data.get(section, {}) for section in ("keys", "peaks", "limits"))
    _check(keys, "keys.", dict.fromkeys(keys, str))
    _check(limits, "limits.", {"threads": int, "memory": str, "cache": str})
    options = {_LIMITS[name]: value if name == "threads" else parse_bytes(value) for name, value in limits.items()}
    if peaks:
        from opscope_engine.platforms.peaks import PEAK_KEYS

        _check(peaks, "peaks.", dict.fromkeys(PEAK_KEYS, (int, float)))
        options["peaks"] = peaks
    return Settings(data.get("theme"), keys, options)


def _check(table: dict[str, Any], prefix: str, kinds: dict[str, Any]) -> None:
    for name, value in table.items():
        if name not in kinds:
            raise ValueError(f"there is no setting {prefix}{name}. The choices are {', '.join(kinds)}.")
        if not isinstance(value, kinds[name]) or not value or (isinstance(value, int | float) and value <= 0):
            if isinstance(value, dict) and kinds[name] is dict:
                continue
            wanted = {str: "text in quotes", dict: "a section", int: "a whole number above 0"}
            raise ValueError(f"{prefix}{name} must be {wanted.get(kinds[name], 'a number above 0')}.")

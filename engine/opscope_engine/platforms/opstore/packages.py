"""The packages of a store, in the order in which CANN consults them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

Origin = Literal["custom path", "vendor", "built-in"]

MAX_FILE_BYTES = 256 << 20


class Package(Struct, frozen=True):
    origin: Origin
    name: str
    op_impl: Path
    """The folder that holds `ai_core`, `aicpu` and the other engines."""

    @property
    def label(self) -> str:
        return self.origin if self.origin == "built-in" else f"{self.origin} {self.name}"


class Files:
    """Reads a store's files, and keeps a note of each that it has to pass over."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def pass_over(self, path: Path, cause: str) -> None:
        self.note(f"Passed over {path}: {cause}.")

    def text(self, path: Path) -> str | None:
        """A file's content, or None for one that is absent or unreadable."""
        try:
            if not path.is_file():
                return None
            if path.stat().st_size <= MAX_FILE_BYTES:
                return path.read_text(encoding="utf-8-sig", errors="replace")
            self.pass_over(path, f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
        except OSError as error:
            self.pass_over(path, error.strerror or "it cannot be read")
        return None


def find_packages(folders: Iterable[Path], files: Files) -> list[Package]:
    """Each folder is the root of a store, a custom package or a folder of those. Of several roots, the earlier wins."""
    found: list[Package] = []
    for folder in folders:
        try:
            packages = _packages_in(folder, files)
        except OSError as error:
            files.pass_over(folder, error.strerror or "it cannot be read")
            continue
        if not packages:
            files.pass_over(folder, "it holds no operator package" if folder.is_dir() else "there is no such folder")
        found += packages
    order: Sequence[Origin] = ("custom path", "vendor", "built-in")
    return sorted(dict.fromkeys(found), key=lambda package: order.index(package.origin))


def _packages_in(folder: Path, files: Files) -> list[Package]:
    root = folder / "opp" if (folder / "opp").is_dir() else folder
    layouts = [
        Package("built-in", "built-in", root / "built-in/op_impl"),
        Package("vendor", "custom", root / "op_impl/custom"),
        Package("built-in", "built-in", root / "op_impl/built-in"),
    ]
    present = [package for package in layouts if package.op_impl.is_dir()]
    if present or (root / "vendors").is_dir():
        return [*_vendors(root / "vendors", files), *present]
    loose = [path.parent for path in [*root.glob("op_impl")] or sorted(root.glob("*/op_impl"))]
    return [Package("built-in" if p.name == "built-in" else "custom path", p.name, p / "op_impl") for p in loose]


def _vendors(folder: Path, files: Files) -> Iterator[Package]:
    settings = (line.partition("=") for line in (files.text(folder / "config.ini") or "").splitlines())
    priority = next((value for key, _, value in settings if key.strip() == "load_priority"), "")
    listed = [name.strip() for name in priority.split(",") if name.strip()]
    installed = {path.parent.name for path in folder.glob("*/op_impl")}
    for name in sorted(installed.difference(listed)):
        files.pass_over(folder / name, "load_priority in config.ini does not list it")
    yield from (Package("vendor", name, folder / name / "op_impl") for name in listed if name in installed)

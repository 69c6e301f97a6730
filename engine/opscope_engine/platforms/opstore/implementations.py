"""Where an entry's code is, and which variants of it come compiled."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from msgspec import Struct

from opscope_engine.domain.tensors import canonical_dtype, dtype_bytes
from opscope_engine.platforms.opstore.entries import OpEntry
from opscope_engine.platforms.opstore.packages import Files

_FUNCTION = re.compile(r"^def (\w+)", re.MULTILINE)
_CORE_FOLDERS = {"AI Core": "ai_core/tbe", "Vector Core": "vector_core/tbe"}


class Implementation(Struct, frozen=True):
    shapes: str
    """`fixed` or `dynamic`."""
    path: Path
    function: str
    found: bool
    """If not, `path` is where CANN would look."""
    matched_by: str
    """`registration`, `opFile` or `type name`."""


class VariantTensor(Struct, frozen=True):
    name: str
    dtype: str
    any_of_its_width: bool

    @property
    def accepted(self) -> str:
        """Its dtype, or `any 4-byte` for a kernel that only moves bytes."""
        width = dtype_bytes(self.dtype)
        return f"any {width:g}-byte" if self.any_of_its_width and width else self.dtype

    def takes(self, dtype: str) -> bool:
        return dtype == self.dtype or (self.any_of_its_width and dtype_bytes(dtype) == dtype_bytes(self.dtype))


Variant = tuple[VariantTensor | None, ...]
"""The inputs of one prebuilt kernel."""


def find_implementations(entry: OpEntry, files: Files) -> tuple[Implementation, ...]:
    """A built-in operator can have one for fixed shapes and another for dynamic ones."""
    if entry.engine not in _CORE_FOLDERS or not entry.has_kernel:
        return ()
    if entry.package.origin != "built-in":
        return (_in_package(entry, files),)
    folder = _library_folder(entry, entry.package.op_impl / _CORE_FOLDERS[entry.engine] / "impl")
    found = []
    if not entry.flag("dynamicCompileStatic"):
        found.append(next(_named(entry, folder, files)))
    if entry.flag("dynamicCompileStatic") or entry.flag("dynamicShapeSupport"):
        named = next(_named(entry, folder / "dynamic", files))
        found.append(_registered(entry.op_type, named, files) or named)
    return tuple(found)


def _library_folder(entry: OpEntry, folder: Path) -> Path:
    """A store whose table is split, as in `ops-info-nn.json`, keeps each part's files apart too, in `ops_nn`."""
    library = entry.table.stem.partition("ops-info-")[2]
    return next(folder.glob(glob.escape(f"ops_{library}")), folder)


def _in_package(entry: OpEntry, files: Files) -> Implementation:
    package = entry.package
    names = ([package.name] if package.origin == "custom path" else []) + [
        f"{package.name}_impl",
        f"{package.name}_impl/dynamic",
    ]
    folders = [package.op_impl / core / name for core in _CORE_FOLDERS.values() for name in names]
    candidates = (candidate for folder in folders for candidate in _named(entry, folder, files))
    expected = next(_named(entry, package.op_impl / _CORE_FOLDERS[entry.engine] / names[-1], files))
    return next((candidate for candidate in candidates if candidate.found), expected)


def _named(entry: OpEntry, folder: Path, files: Files) -> Iterator[Implementation]:
    """The file that the table names, then the one that the type's name gives."""
    function = entry.settings.get("opInterface") or file_stem(entry.op_type)
    for matched_by, stem in _stems(entry).items():
        path = folder / f"{stem}.py"
        shapes = "dynamic" if folder.name == "dynamic" else "fixed"
        yield Implementation(shapes, path, function, files.text(path) is not None, matched_by)


def _stems(entry: OpEntry) -> dict[str, str]:
    stems = {"opFile": entry.settings.get("opFile"), "type name": file_stem(entry.op_type) or "_"}
    # A stem comes from the store's data, and must not lead out of its folder.
    return {source: re.sub(r"[^\w.-]", "_", stem[:100]) for source, stem in stems.items() if stem}


def file_stem(op_type: str) -> str:
    """`MatMulV2` becomes `mat_mul_v2`, and, by CANN's own rule, `NLLLoss` becomes `n_ll_loss`."""
    stem, after_word = "", False
    for index, character in enumerate(op_type):
        if index and character.isupper() and (after_word or op_type[index + 1 : index + 2].islower()):
            stem += "_"
        if character.isalnum():
            after_word = character.islower() or (index == 0 and character.isalpha())
        stem += character.lower()
    return stem


def _registered(op_type: str, named: Implementation, files: Files) -> Implementation | None:
    """A file may register a helper too. The function that the table names wins, else the last, as on import."""
    decorator = re.compile(rf"""^@[\w.]*register_operator\(\s*(?:op_type\s*=\s*)?["']{re.escape(op_type)}["']""", re.M)
    for path in [named.path, *sorted(named.path.parent.glob("*.py"))]:
        source = files.text(path) or ""
        decorated = decorator.finditer(source) if op_type in source else ()
        if functions := [found[1] for one in decorated if (found := _FUNCTION.search(source, one.end()))]:
            function = named.function if named.function in functions else functions[-1]
            return Implementation("dynamic", path, function, True, "registration")
    return None


def variant_lists(entry: OpEntry, soc: str) -> list[Path]:
    """The files that may list the entry's prebuilt kernels."""
    folder = _library_folder(entry, entry.package.op_impl / "ai_core/tbe/kernel/config" / soc)
    return [folder / f"{stem}.json" for stem in _stems(entry).values()]


def parse_variants(kernel_list: dict[str, Any]) -> tuple[Variant, ...]:
    inputs = (variant.get("inputs") for variant in _list(kernel_list.get("binList")) if isinstance(variant, dict))
    return tuple(dict.fromkeys(tuple(map(_variant_tensor, _list(tensors))) for tensors in inputs))


def _variant_tensor(raw: object) -> VariantTensor | None:
    tensor = next(iter(_list(raw)), raw)
    if not isinstance(tensor, dict) or not (dtype := canonical_dtype(str(tensor.get("dtype", "")))):
        return None
    return VariantTensor(str(tensor.get("name", "")), dtype, tensor.get("dtype_match_mode") == "DtypeByte")


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []

"""One operator type's entry in one table, as typed data."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from opscope_engine.domain.tensors import canonical_dtype
from opscope_engine.platforms.opstore.packages import Package

Engine = Literal["AI Core", "Vector Core", "DSA", "AI CPU"]
Sections = Mapping[str, Mapping[str, str]]

_AI_CORE_DEFAULTS = {
    "coreType": "AiCore",
    "dynamicCompileStatic": "false",
    "opImplSwitch": "none",
    "enableVectorCore": "false",
}
_TENSOR_SECTION = re.compile(r"(dynamic_)?(input|output)(\d{1,4})")


class TensorSpec(Struct, frozen=True):
    name: str
    presence: str
    """`required`, `optional`, or `dynamic` for a list of tensors."""
    dtypes: tuple[str, ...]
    """In an AI Core table, position k across all tensors is one supported combination."""
    formats: tuple[str, ...]
    constant: bool
    """Whether its value must be known when the operator is compiled."""

    @property
    def distinct_dtypes(self) -> list[str]:
        return sorted(set(self.dtypes) - {""})

    @property
    def distinct_formats(self) -> list[str]:
        return sorted(set(self.formats) - {"NULL"})


class Attribute(Struct, frozen=True):
    name: str
    type: str | None
    presence: str | None
    default: str | None
    allowed: str | None
    """None where any value is."""


class OpEntry(Struct, frozen=True):
    op_type: str
    engine: Engine
    package: Package
    table: Path
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    attributes: tuple[Attribute, ...]
    settings: Mapping[str, str]
    """Every other field. One named `flag` or `value` goes by its section, as in `dynamicCompileStatic`."""

    def flag(self, name: str) -> bool:
        return self.settings.get(name, "").lower() == "true"

    @property
    def effective_settings(self) -> dict[str, str]:
        """`settings`, led by those that choose an AI Core implementation, whether the table states them or not."""
        return {**(_AI_CORE_DEFAULTS if self.engine == "AI Core" else {}), **self.settings}

    @property
    def has_kernel(self) -> bool:
        return self.settings.get("opFile") != "Null"


def parse_entry(op_type: str, engine: Engine, package: Package, table: Path, raw: Mapping[str, object]) -> OpEntry:
    sections: Sections = {
        section: {field: str(value).strip() for field, value in fields.items()}
        for section, fields in raw.items()
        if isinstance(fields, dict)
    }
    settings = {
        _setting_name(section, field): value
        for section, fields in sections.items()
        if not _TENSOR_SECTION.fullmatch(section) and section.partition("_")[0] != "attr"
        for field, value in fields.items()
    }
    attributes = tuple(
        _attribute(name, sections.get(f"attr_{name}", {})) for name in _items(sections.get("attr", {}).get("list"))
    )
    return OpEntry(
        op_type, engine, package, table, _tensors(sections, "input"), _tensors(sections, "output"), attributes, settings
    )


def _setting_name(section: str, field: str) -> str:
    if field in ("flag", "value"):
        return section
    return field if section == "opInfo" else f"{section}.{field}"


def _items(text: str | None) -> list[str]:
    return [item.strip() for item in (text or "").split(",") if item.strip()]


def _attribute(name: str, fields: Mapping[str, str]) -> Attribute:
    allowed = fields.get("value")
    return Attribute(
        name,
        fields.get("type"),
        fields.get("paramType"),
        fields.get("defaultValue"),
        None if allowed == "all" else allowed,
    )


def _tensors(sections: Sections, side: str) -> tuple[TensorSpec, ...]:
    matches = [match for name in sections if (match := _TENSOR_SECTION.fullmatch(name)) and match[2] == side]
    matches.sort(key=lambda match: int(match[3]))
    return tuple(_tensor(match[0], sections[match[0]], is_list=bool(match[1])) for match in matches)


def _tensor(section: str, fields: Mapping[str, str], is_list: bool) -> TensorSpec:
    dtypes = [canonical_dtype(dtype) or "" for dtype in _items(fields.get("dtype") or fields.get("type"))]
    formats = _items(fields.get("format") or fields.get("unknownshape_format"))
    presence = "dynamic" if is_list else fields.get("paramType", "required")
    constant = fields.get("valueDepend") == "required"
    return TensorSpec(fields.get("name", section), presence, tuple(dtypes), tuple(formats), constant)

"""Opens a store and looks an operator type up in it. A table is read when it is first needed."""

import difflib
import json
import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct

from opscope_engine.core.errors import ProfileError, first_line
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.opstore.entries import Engine, OpEntry, parse_entry
from opscope_engine.platforms.opstore.implementations import (
    Implementation,
    Variant,
    find_implementations,
    parse_variants,
    variant_lists,
)
from opscope_engine.platforms.opstore.packages import Files, Package, find_packages

NO_STORE = Unavailable("No CANN operator store is set: give --opp DIR, or set ASCEND_OPP_PATH.")

# In the order in which the graph compiler tries the engines.
_TABLES: tuple[tuple[Engine, str], ...] = (
    ("AI Core", "ai_core/tbe/config/{soc}/*.json"),
    ("Vector Core", "vector_core/tbe/config/{soc}/*.json"),
    ("DSA", "dsa_core/config/{soc}/*.json"),
    ("AI CPU", "cpu/config/*.json"),
    ("AI CPU", "aicpu/aicpu_kernel/config/aicpu_*.json"),
    ("AI CPU", "aicpu/tf_kernel/config/tf_kernel*.json"),
)

_SOC_FAMILIES = {
    r"910_?93\w*": "ascend910_93",
    r"910b\d.*": "ascend910b",
    r"910(a|b|pro[ab]|premiuma)?": "ascend910",
    r"310p\w*": "ascend310p",
    r"310b\w*": "ascend310b",
}


class Explanation(Struct, frozen=True):
    op_type: str
    soc: str | None
    entries: tuple[OpEntry, ...]
    """Every entry for the type, by engine and then by package, so the first serves it."""
    implementations: tuple[Implementation, ...]
    """The implementations of the first entry."""
    variants: tuple[Variant, ...]
    """The first entry's prebuilt kernels."""
    notes: tuple[str, ...]

    @property
    def served(self) -> list[OpEntry]:
        """The winning entry of each engine."""
        return [entry for entry in self.entries if entry is self.on(entry.engine)[0]]

    def on(self, engine: Engine) -> list[OpEntry]:
        """The winner, then those that it shadows."""
        return [entry for entry in self.entries if entry.engine == engine]


class OpStore:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._files = Files()
        self._tables: dict[Path, dict[str, Any]] = {}
        self.packages = find_packages(folders, self._files)

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(self._files.notes)

    @cached_property
    def socs(self) -> list[str]:
        """The chips that it has AI Core tables for."""
        return _socs(self.packages)

    def choose_soc(self, wanted: str | None) -> str | None:
        """`wanted` is one of `socs` or the name of a chip. None where the store has only AI CPU tables."""
        if not self.socs:
            return None
        if wanted is None:
            # Custom packages are often built for chips that the installation does not serve.
            socs = _socs([package for package in self.packages if package.origin == "built-in"]) or self.socs
            if len(socs) > 1:
                raise ProfileError(f"The operator store serves {', '.join(socs)}. Choose one with --soc.")
            return socs[0]
        for soc in (f"ascend{wanted.strip().lower().removeprefix('ascend')}", soc_of_chip(wanted)):
            if soc in self.socs:
                return soc
        raise ProfileError(f"The operator store has no tables for {wanted}. It serves {', '.join(self.socs)}.")

    def explain(self, op_type: str, soc: str | None) -> Explanation:
        entries = tuple(self.entries(op_type, soc))
        implementations = find_implementations(entries[0], self._files) if entries else ()
        variants = self.variants(entries[0], soc) if entries else ()
        return Explanation(op_type, soc, entries, implementations, variants, self.notes)

    def entries(self, op_type: str, soc: str | None) -> Iterator[OpEntry]:
        for engine, package, tables in self._table_groups(soc):
            for path in reversed(tables):
                if isinstance(raw := self._json(path).get(op_type), dict):
                    yield parse_entry(op_type, engine, package, path, raw)
                    break

    def variants(self, entry: OpEntry, soc: str | None) -> tuple[Variant, ...]:
        lists = variant_lists(entry, soc) if soc and entry.engine == "AI Core" else []
        return next(filter(None, (parse_variants(self._json(path)) for path in lists)), ())

    def has_tables(self, engine: Engine, soc: str | None) -> bool:
        """Whether the built-in tables of an engine are all readable, without which a missing entry proves nothing."""
        groups = [(package, tables) for of, package, tables in self._table_groups(soc) if of == engine]
        built_in = [path for package, tables in groups if package.origin == "built-in" for path in tables]
        return bool(built_in) and all(map(self._json, built_in))

    def similar(self, op_type: str, soc: str | None) -> list[str]:
        known = {name.lower(): name for *_, tables in self._table_groups(soc) for t in tables for name in self._json(t)}
        return [known[name] for name in difflib.get_close_matches(op_type.lower()[:100], known, n=5, cutoff=0.75)]

    def _table_groups(self, soc: str | None) -> Iterator[tuple[Engine, Package, list[Path]]]:
        """Within a group, a later table replaces an earlier one's entry."""
        for engine, pattern in _TABLES:
            for package in self.packages:
                if soc or "{soc}" not in pattern:
                    tables = package.op_impl.glob(pattern.format(soc=soc))
                    yield engine, package, sorted(tables, key=lambda t: ("legacy" not in t.name, len(t.name), t.name))

    def _json(self, path: Path) -> dict[str, Any]:
        if path not in self._tables:
            self._tables[path] = self._parse(path)
        return self._tables[path]

    def _parse(self, path: Path) -> dict[str, Any]:
        text = self._files.text(path)
        try:
            table = {} if text is None else json.loads(text)
        except (ValueError, RecursionError) as error:
            self._files.pass_over(path, f"it is not valid JSON ({first_line(error)})")
            return {}
        if isinstance(table, dict):
            return table
        self._files.pass_over(path, "it is not a JSON object")
        return {}


def _socs(packages: Sequence[Package]) -> list[str]:
    tables = (table for package in packages for table in package.op_impl.glob("ai_core/tbe/config/*/*.json"))
    return sorted({table.parent.name for table in tables})


def soc_of_chip(chip_name: str) -> str:
    """`Ascend910B3` becomes `ascend910b`. `Ascend910B` with no digit is the first generation, `ascend910`."""
    model = chip_name.strip().lower().removeprefix("ascend").strip()
    return next((soc for models, soc in _SOC_FAMILIES.items() if re.fullmatch(models, model)), f"ascend{model}")


def open_store(given: Sequence[Path] = ()) -> OpStore | Unavailable:
    """`given` folders replace `ASCEND_OPP_PATH`. Those in `ASCEND_CUSTOM_OPP_PATH` always apply."""
    custom, roots = (_folders_in(name) for name in ("ASCEND_CUSTOM_OPP_PATH", "ASCEND_OPP_PATH"))
    folders = [folder.absolute() for folder in (*custom, *(given or roots))]
    if not folders:
        return NO_STORE
    store = OpStore(folders)
    return store if store.packages else Unavailable(" ".join(["No CANN operator store was found.", *store.notes]))


def _folders_in(variable: str) -> list[Path]:
    return [Path(part) for part in os.environ.get(variable, "").split(":") if part]


def explain(op_type: str, opp: Sequence[Path] = (), soc: str | None = None) -> Explanation:
    """Look a type up with no profile at hand. Raises `ProfileError` where there is no store or no such type."""
    store = open_store(opp)
    if isinstance(store, Unavailable):
        raise ProfileError(store.reason)
    explanation = store.explain(op_type, store.choose_soc(soc))
    if explanation.entries:
        return explanation
    similar = store.similar(op_type, explanation.soc)
    chip = f" for {explanation.soc}" if explanation.soc else ""
    hint = [f"Similar types: {', '.join(similar)}."] if similar else []
    raise ProfileError(" ".join([f"The operator store has no type {op_type}{chip}.", *hint, *store.notes]))

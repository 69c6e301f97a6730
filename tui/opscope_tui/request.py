"""What the user asked to open, from the command line and the settings file."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct, field

from opscope_engine.core.options import Options
from opscope_tui.settings import Settings

if TYPE_CHECKING:
    from opscope_engine.query.profile import Profile, Selection


class Request(Struct, frozen=True):
    paths: tuple[Path, ...] = ()
    options: Options = field(default_factory=Options)
    settings: Settings = field(default_factory=Settings)
    rank: int | None = None
    device: int | None = None
    step: int | None = None
    ascii_only: bool = False

    def select(self, profile: Profile) -> Selection:
        return profile.select(self.rank, self.device, self.step)

    def select_all(self, profile: Profile) -> Sequence[Selection]:
        """A step is the first device's. Each of the others is in the step that ran with it, whatever its number."""
        first, *_ = chosen = profile.select_all(self.rank, self.device, self.step)
        if self.step is None:
            return chosen
        from opscope_engine.analysis.cluster.members import lined_up_with

        return lined_up_with(first, profile.matching(self.rank, self.device))

"""What a rule finds, its evidence as data, and the ranked advice that the findings make."""

from enum import StrEnum
from string import Formatter
from typing import Any, Literal, NamedTuple, Self

from msgspec import Struct

from opscope_engine.analysis.filters import TaskFilter
from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.core.intervals import Intervals, Span
from opscope_engine.core.units import counted, duration, number, percent, size
from opscope_engine.domain.missing import Unavailable
from opscope_engine.query.profile import Selection

MOST_NAMED = 3

_LONGEST_NAME = 48

SMALLER_SHARE = 0.01


class Evidence(str):
    """A sentence that keeps its figures. The end of a figure's name gives its unit: `_ns`, `_bytes` or `share`.

    `{calls:call}` counts a noun, `{share:0}` sets the decimals, and a list is joined by commas. Text from a profile
    goes in as a figure, never into the template.
    """

    figures: dict[str, Any]

    def __new__(cls, template: str, /, **figures: Any) -> Self:
        fields = Formatter().parse(template)
        pieces = (text + (_written(name, figures[name], spec or "") if name else "") for text, name, spec, _ in fields)
        evidence = super().__new__(cls, "".join(pieces))
        evidence.figures = figures
        return evidence


def _written(name: str, value: Any, spec: str) -> str:
    if isinstance(value, str):
        return short(value) if name.endswith("name") else value
    if isinstance(value, list):
        return ", ".join(value)
    if name.endswith("share"):
        return percent(value, int(spec or 1))
    if spec:
        return counted(value, *spec.split("/"))
    return (duration if name.endswith("_ns") else size if name.endswith("_bytes") else number)(value)


def short(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"


class Operators(Struct, frozen=True):
    among: TaskFilter


class Collectives(Struct, frozen=True):
    among: TaskFilter


class IdleGaps(Struct, frozen=True):
    cause: IdleCause | None = None


class MemoryAt(Struct, frozen=True):
    entry: int | None
    """Of a snapshot. None is a trace's failed request."""
    in_segments: bool = False
    stack_ids: tuple[int, ...] = ()


Behind = Operators | Collectives | IdleGaps | MemoryAt | Span | Literal["ranks", "straggler", "links"]
"""Where to look next: some tasks, some gaps, a stretch of time, or a comparison of the ranks."""


class Diagnosis(Struct, frozen=True, kw_only=True):
    """What a rule's check finds."""

    summary: str
    subject: str = ""
    """What it was found in, such as some operators."""
    recoverable_ns: int
    """An estimate of the most wall time that removing the cause could save."""
    at_stake_bytes: int | None = None
    """For a finding about memory, which has no time and is never a smaller one."""
    evidence: tuple[str, ...]
    signs: tuple[str, ...] = ()
    """What the check saw that decides among the rule's actions."""
    behind: Behind | None = None
    selection: Selection | None = None
    """The device to look at, where a rule is about the whole job."""
    during: Intervals | None = None
    """The time that it is about, over which its saving is spread."""
    worst: Span | None = None
    """The stretch to show first, if not the longest of `during`."""
    parts: tuple["Diagnosis", ...] = ()
    """Shares of the time that call for different actions."""
    regardless_of_time: bool = False
    """Worth listing even where no time can be put on it."""

    @property
    def title(self) -> str:
        return f"{self.summary}: {self.subject}" if self.subject else self.summary

    @property
    def figures(self) -> dict[str, Any]:
        """The figures of the title and the evidence. Of two with one name, the first."""
        sentences = reversed((self.summary, self.subject, *self.evidence))
        return {name: value for s in sentences if isinstance(s, Evidence) for name, value in s.figures.items()}


class Finding(Diagnosis, frozen=True, kw_only=True):
    rule: str
    selection: Selection
    """The device, and the time, that it was found in."""
    share: float
    """Of the time that was judged."""
    step_ns: int | None
    """The saving in the typical step. None where there are no steps."""
    action: str
    """Empty where each part has its own."""
    parts: tuple["Finding", ...] = ()
    job_wide: bool = False

    @property
    def smaller(self) -> bool:
        return self.at_stake_bytes is None and self.share < SMALLER_SHARE

    def as_json(self) -> dict[str, Any]:
        evidence = [*self.evidence]
        for part in self.parts:
            evidence += [f"{part.title}: {duration(part.recoverable_ns)}.", *part.evidence]
        return {
            "rule": self.rule,
            "rank": self.selection.device.rank,
            "device": self.selection.device.device,
            "label": self.selection.device.label,
            "title": str(self.title),
            "recoverable_ns": self.recoverable_ns,
            "recoverable_per_step_ns": self.step_ns,
            "at_stake_bytes": self.at_stake_bytes,
            "share": self.share,
            "smaller": self.smaller,
            "evidence": " ".join(evidence),
            "action": str(self.action) or " ".join(f"{part.title}: {part.action}" for part in self.parts),
            "parts": [
                {
                    "title": str(part.title),
                    "recoverable_ns": part.recoverable_ns,
                    "recoverable_per_step_ns": part.step_ns,
                    "evidence": " ".join(part.evidence),
                    "action": str(part.action),
                }
                for part in self.parts
            ],
        }


class NotRun(Struct, frozen=True):
    rules: tuple[str, ...]
    why: Unavailable

    def as_json(self) -> dict[str, Any]:
        return {"rules": list(self.rules), "reason": self.why.reason, "setting": self.why.setting}


class Verdict(StrEnum):
    HEALTHY = "healthy"
    FINDINGS = "findings"
    INCONCLUSIVE = "inconclusive"


class NotJudged(NamedTuple):
    what: str
    time_ns: int | None = None
    """None for data that is lost, whose length is unknown."""
    share: float | None = None


class Advice(Struct, frozen=True):
    findings: tuple[Finding, ...]
    """Most recoverable time first, and the smaller ones last."""
    not_run: tuple[NotRun, ...]
    notes: tuple[str, ...]
    verdict: Verdict
    summary: str
    """The verdict and its ground, as a sentence."""
    not_judged: tuple[NotJudged, ...]
    """Lost data, and with no main finding also the time that the rules could not judge."""

    @property
    def main(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.smaller]

    @property
    def culprit(self) -> Finding | None:
        """The finding whose device to look at first. One about the job names the cause of what the others suffer."""
        return max(self.main, key=lambda finding: finding.job_wide, default=None)

    @property
    def smaller(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.smaller]

"""A rule: its id, what it needs, its check, its actions and where to look next."""

from collections.abc import Callable, Mapping, Sequence, Set
from typing import Any, Generic, Self, TypeVar, cast

from msgspec import Struct

from opscope_engine.advice.finding import Behind, Diagnosis, Evidence
from opscope_engine.analysis.cluster.delays import CauseKind
from opscope_engine.domain.missing import Unavailable

Subject = TypeVar("Subject")
Result = TypeVar("Result")

Action = str | Mapping[str, str]
"""What to do, or its wordings by condition: the first that holds is given, and an empty one says nothing.

A condition is `any`, or words that must all hold. A word is a sign: of the workload, of the diagnosis, or the id of
another rule that found something. `a|b` is either, and `!a|b` neither. A wording may name the diagnosis's figures.
One that names a setting or a function has a comment with the source and version that it was checked against.
"""

TORCH = "pytorch|torch_npu"

Answer = Diagnosis | Unavailable | None
"""None is a rule that found nothing, or that has no meaning on this hardware."""


class Rule(Struct, Generic[Subject, Result], frozen=True, eq=False):
    id: str
    check: Callable[[Subject], Result | Unavailable | None]
    actions: Sequence[Action]
    needs: Sequence[Callable[[Subject], bool | Unavailable]] = ()
    """Each says whether the rule has a meaning here, or else which data it lacks."""
    behind: Behind | None = None
    """Where to look next, unless the check knows better."""
    explains: CauseKind | None = None
    """The kind of straggler whose cause this rule can find."""

    @classmethod
    def of(
        cls, id: str, *actions: Action, **rest: Any
    ) -> Callable[[Callable[[Subject], Result | Unavailable | None]], Self]:
        """Makes a rule of the check that it decorates."""
        return lambda check: cls(id, check, actions, **rest)

    def run(self, subject: Subject) -> Result | Unavailable | None:
        for need in self.needs:
            if (met := need(subject)) is not True:
                return met or None
        return self.check(subject)

    def answer(self, subject: Subject) -> Answer:
        return cast(Answer, self.run(subject))

    def action(self, found: Diagnosis, signs: Set[str]) -> str:
        wordings = (_wording(action, {"any", *signs, *found.signs}) for action in self.actions)
        return Evidence(" ".join(filter(None, wordings)), **found.figures)


def _wording(action: Action, signs: Set[str]) -> str | None:
    def holds(word: str) -> bool:
        return signs.isdisjoint(word.lstrip("!").split("|")) == word.startswith("!")

    if isinstance(action, str):
        return action
    return next((wording for condition, wording in action.items() if all(map(holds, condition.split()))), None)


def only(condition: str, action: Mapping[str, str]) -> Mapping[str, str]:
    return {f"{condition} {own}": wording for own, wording in action.items()}

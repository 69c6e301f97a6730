"""How an analysis says that it cannot answer, and which profiler setting would let it."""

from typing import Literal

from msgspec import Struct

Need = Literal[
    "tasks", "counters", "conflicts", "shapes", "stacks", "memory", "steps", "host", "communication", "messages"
]


class Unavailable(Struct, frozen=True):
    reason: str
    setting: str | None = None
    """Ready to copy into the capture script; None where no setting records the data."""

    def __str__(self) -> str:
        return f"{self.reason} Capture with: {self.setting}" if self.setting else self.reason

"""Whether the steps of two runs differ by more than chance, by the Mann-Whitney rank test."""

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from msgspec import Struct

SIGNIFICANCE = 0.05


class StepSamples(Struct, frozen=True):
    """A figure in each step of two runs. Only their order counts, so one wild step hides nothing."""

    base_ns: Sequence[int]
    new_ns: Sequence[int]
    slower: bool
    """The direction of the change that is in question."""

    @property
    def agreeing_share(self) -> float:
        """Of all pairs of a base step and a new one, those that differ in that direction. A tie counts half."""
        base = np.sort(self.base_ns)
        below = (np.searchsorted(base, self.new_ns, "left") + np.searchsorted(base, self.new_ns, "right")).sum() / 2
        share = float(below) / (len(self.base_ns) * len(self.new_ns))
        return share if self.slower else 1 - share

    @property
    def p_value(self) -> float:
        """One-sided, by the normal approximation with a correction for continuity."""
        base, new = len(self.base_ns), len(self.new_ns)
        pairs = base * new
        return 1 - NormalDist(pairs / 2, (pairs * (base + new + 1) / 12) ** 0.5).cdf(self.agreeing_share * pairs - 0.5)

    @property
    def significant(self) -> bool:
        return self.p_value <= SIGNIFICANCE

    @property
    def separate(self) -> bool:
        """Whether every new step is on one side of every base step."""
        return self.agreeing_share == 1

    @property
    def noise(self) -> bool:
        """Separate steps are never called noise, though two of each are too few to be significant."""
        return not self.significant and not self.separate

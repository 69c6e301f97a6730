"""Aggregates over the rows that share a key, handed back row by row."""

from functools import cached_property
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from opscope_engine.core.intervals import Ints

_EXTREMES = np.iinfo(np.int64)


class Groups(Struct, frozen=True, eq=False, dict=True):
    ids: Ints
    """Each row's group, counted from 0."""
    count: int

    @staticmethod
    def by(keys: NDArray[Any]) -> "Groups":
        distinct, ids = np.unique(keys, return_inverse=True)
        return Groups(ids, len(distinct))

    @cached_property
    def size(self) -> Ints:
        return np.bincount(self.ids)[self.ids]

    def sum(self, values: NDArray[Any]) -> Ints:
        return self._reduced(np.add, 0, values)

    def min(self, values: NDArray[Any]) -> Ints:
        return self._reduced(np.minimum, _EXTREMES.max, values)

    def max(self, values: NDArray[Any]) -> Ints:
        return self._reduced(np.maximum, _EXTREMES.min, values)

    def median(self, values: Ints) -> Ints:
        """The lower median."""
        sizes = np.bincount(self.ids)
        middles = sizes.cumsum() - sizes + (sizes - 1) // 2
        medians: Ints = values[np.lexsort((values, self.ids))][middles][self.ids]
        return medians

    def _reduced(self, combine: np.ufunc, identity: int, values: NDArray[Any]) -> Ints:
        totals = np.full(self.count, identity, np.int64)
        combine.at(totals, self.ids, values.astype(np.int64, copy=False))
        return totals[self.ids]

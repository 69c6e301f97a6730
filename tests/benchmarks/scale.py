"""The usual size beside a much larger one. Growth is the ratio of the times over that of the sizes: 1 is linear."""

from functools import partial

from tests.benchmarks import inputs
from tests.benchmarks.measure import Opscope, verdict

HEADER = ("Sizes", "s", "CPU s", "MiB", "Large s", "CPU s", "MiB", "Growth", "Memory", "Large cache MB")
MOST_MIB = 2e9 / 2**20


def growth_rows(make_input, arguments, full, quick, bench):
    usual, large = bench.size(full, quick)
    paths = [make_input(bench, *arguments, size) for size in (usual, large)]
    for label, cold in {"cold": True, "warm": False}.items():
        sides = [Opscope(bench, "report", path, cold=cold) for path in paths]
        before, after = bench.in_turn(*sides)
        growth = after.wall_s / before.wall_s / (large / usual)
        memory = verdict("2 GB", after.peak_mib <= MOST_MIB)
        cache = inputs.megabytes(sides[1].cache)
        yield label, f"{usual:,} and {large:,}", *before.cells, *after.cells, f"{growth:.2f}", memory, cache


ROWS = {
    "trace-copies": partial(growth_rows, inputs.kineto, ("v100", "plain"), (10, 100), (1, 2)),
    "table-rows": partial(growth_rows, inputs.kernel_table, ("kernel_details",), (10**6, 10**7), (1000, 10_000)),
    "database-copies": partial(growth_rows, inputs.database, (), (1000, 10_000), (2, 4)),
    "nsight-copies": partial(growth_rows, inputs.nsight, ("kernels",), (215, 2150), (1, 2)),
    "snapshot-entries": partial(growth_rows, inputs.snapshot, (), (10**6, 10**7), (10**4, 10**5)),
    "ranks": partial(growth_rows, inputs.job, (), (128, 1024), (2, 16)),
}

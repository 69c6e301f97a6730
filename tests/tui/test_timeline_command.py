import pytest

from tests.support.chrome import kernel, launch, span, write_trace
from tests.support.driving import opscope


@pytest.fixture
def trace(tmp_path):
    sparse = [kernel("tick", 6400 + 100 * n, 2) for n in range(10)]
    events = [span("aten::mm", 1000, 900), launch(1010, 1), kernel("gemm", 2000, 2700, 1), kernel("last", 7399, 1)]
    return write_trace(
        tmp_path / "trace.json", [*events, *sparse, kernel("ncclKernel_AllReduce", 4000, 2000, stream=9)]
    )


def cells(out, label):
    return next(line for line in out.splitlines() if line[2:].startswith(label))[16:-10]


def test_lanes_are_shaded_by_how_busy_they_are(trace):
    out = opscope("timeline", trace).out
    assert cells(out, "compute") == "█" * 27 + " " * 17 + "▁" * 10
    assert cells(out, "exposed comm").rstrip() == " " * 27 + "█" * 13
    assert cells(out, "stream 7").startswith("▏gemm" + "█" * 21 + "▕ ")
    assert max(map(len, out.splitlines())) == 80 and "aten::mm" not in out


def test_a_range_a_width_and_the_host(trace):
    out = opscope("timeline", trace, "--from", "-1ms", "--to", "1000us", "--width", 120, "--host", "--ascii").out
    assert out.startswith("Range 2.000 ms") and "|aten::mm#" in out
    assert out.isascii() and max(map(len, out.splitlines())) == 120


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--from", "3"], "not a time"), (["--from", "9s"], "runs from"), (["--from", "2ms", "--to", "1ms"], "empty")],
)
def test_a_bad_range_is_bad_usage(trace, options, cause):
    outcome = opscope("timeline", trace, *options)
    assert (outcome.status, outcome.out) == (2, "") and cause in outcome.err

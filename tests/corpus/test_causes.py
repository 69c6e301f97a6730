"""Gaps, communication, launch sites, modules and memory on real profiles."""

from functools import cache

import pytest

from opscope_engine import open_profile
from opscope_engine.analysis.host import host_api
from opscope_engine.analysis.idle import idle_summary
from opscope_engine.analysis.memory import live_at_peak, memory_summary
from opscope_engine.analysis.modules import NO_LAUNCH, module_level
from tests.support.corpus import CORPUS
from tests.support.driving import driving

NPU, GPU = "ascend/pt-2rank-text-level1", "chrome/kineto-2026-mi300-ddp-rccl"


@cache
def first_device(case):
    return open_profile([CORPUS / case]).select()


def test_kernels_with_no_launch_have_a_row_of_their_own():
    assert {row["module"]: row["count"] for row in module_level(first_device(GPU))}[NO_LAUNCH] == 968


def test_a_single_process_loader_starves_the_gpu():
    assert idle_summary(first_device("chrome/kineto-2021-v100-resnet50")).causes[0].cause == "data loading"


def test_the_memory_peak_is_the_largest_recorded_total():
    selection = first_device("chrome/kineto-v100-nccl-memory")
    peak = memory_summary(selection)
    assert peak.peak_bytes == sum(row["bytes"] for row in live_at_peak(selection, peak)) == 6_629_508_096


def test_api_totals_show_the_device_synchronise():
    [top] = host_api(first_device("ascend/pt-qwen3-4rank")).page(0, 1)
    assert (top["name"], round(top["total_ns"] / 1e6)) == ("aclrtSynchronizeDeviceWithTimeout", 318)


@pytest.mark.parametrize(
    ("case", "gap_ns", "host_call", "exposed_ns"),
    [(NPU, 1_318_826, "aten::conv2d", 75_561_919), (GPU, 2_156_709, "_pre_forward", 9_208_906)],
)
async def test_keys_reach_the_largest_gap_and_the_most_exposed_collective(case, gap_ns, host_call, exposed_ns):
    async with driving(first_device(case).profile) as app:
        await app.press("5", "v")
        assert app.row["dur_ns"] == gap_ns
        assert host_call in await app.press("enter")
        await app.press("escape", "v", "enter")
        assert app.row["exposed_ns"] == exposed_ns


async def open_longest(app, filters):
    """From the Ops tab to the page of the longest task, with a filter for each of the first tables."""
    await app.type("2" + "".join(f"/{words}\r\r" for words in filters))
    while app.row:
        await app.press("enter")
    return app.text


@pytest.mark.parametrize(
    ("case", "filters", "said"),
    [
        (NPU, [], ["Launched by   HcclAllreduce"]),
        (NPU, ["BackpropFilter"], ["aten::convolution_backward", "autograd thread has no Python frames"]),
        (NPU, ["MatMulV2"], ["346.6 µs", "Launched by   aten::addmm", "alexnet.py("]),
        (GPU, [], ["Launched by   record_param_comms", "autograd thread has no Python frames"]),
        (GPU, ["collect", "112,112"], ["140.7 µs", "Launched by   aten::native_batch_norm", "resnet.py("]),
    ],
)
async def test_keys_reach_what_launched_a_kernel(case, filters, said):
    """On each profile, the first is its top kernel and the last its longest forward one."""
    async with driving(first_device(case).profile, size=(120, 50)) as app:
        screen = await open_longest(app, filters)
        assert [text for text in said if text not in screen] == []

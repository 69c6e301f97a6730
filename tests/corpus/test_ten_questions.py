"""The questions of docs/guide/training.md on real profiles: each answer is three keys away at most, at 80x24."""

import json
from itertools import pairwise

import pytest

from tests.support.corpus import CORPUS
from tests.support.driving import driving, opscope

QWEN = CORPUS / "ascend/pt-qwen3-4rank"
ALEXNET = CORPUS / "ascend/pt-2rank-text-level1"
LENETS = [CORPUS / f"mindspore/cpu-2.0.0-graph-lenet-{batch}" for batch in ("b32", "b128")]

# The keys from the first screen, and what they show.
ANSWERS = {
    (QWEN,): {
        "": ["rank 0 of 4", "Step 810.0 ms", "231.3 ms", "420.2 ms", "158.6 ms"],
        "v": ["ranks         0-3", "pipe counters", "Not captured", "host calls"],
        "5": ["typical: step 13, 810.0 ms"],
        "2": ["FlashAttentionScoreGrad      28  63.13 ms"],
        "2j": ["MTE fixpipe 71%", "Pipes"],
        "8": ["Peak 10.04 GiB", "aten::matmul"],
    },
    (ALEXNET,): {
        "5v": ["1.319 ms  launching too slowly  aten::conv2d"],
        "5vv": ["exposed 102.0 ms (96%)", "all_reduce", "75.56 ms"],
        "2jj": ["Launched by   aten::convolution_backward", "alexnet.py"],
    },
    (CORPUS / "chrome/kineto-torch213-cpu-gloo-2ranks",): {"7": ["rank 1 makes the others wait"]},
    tuple(LENETS): {"": ["225.4% slower", "MaxPoolGrad", "each ×3.73"]},
}


@pytest.mark.parametrize("paths", ANSWERS, ids=lambda paths: paths[0].name)
async def test_the_answers_are_on_the_screen(paths):
    async with driving(*paths) as app:
        for before, keys in pairwise(["", *ANSWERS[paths]]):
            screen = await app.type(keys.removeprefix(before))
            assert len(keys) <= 3 and [answer for answer in ANSWERS[paths][keys] if answer not in screen] == [], screen


async def test_a_kernel_of_each_bound_is_reached_by_keys():
    async with driving(QWEN) as app:
        await app.press("3")
        for bound in ("MTE", "scalar", "cube", "vector"):
            screen = await app.type("\r" * 4)
            assert "› task" in screen and f"· {bound} " in screen and "◀ limit" in screen, screen
            await app.type("\x1b" * 4 + "j")


def test_an_option_that_changed_nothing_shows_under_one_percent():
    base, new = sorted((CORPUS / "ascend/csv-910b3-before-after").rglob("*.csv"))
    outcome = opscope("diff", base, new, "--fail-above", 1, "--format", "json")
    time = json.loads(outcome.out)["time"]
    assert outcome.status == 0 and 0 < abs(time["new_ns"] / time["base_ns"] - 1) < 0.01


def test_a_larger_batch_shows_what_grew():
    outcome = opscope("diff", *LENETS, "--fail-above", 10)
    operators = outcome.out.partition("Operators by type")[2].splitlines()
    assert outcome.status == 1 and operators[2].startswith("MaxPoolGrad") and "+273.3%" in operators[2]


async def test_the_report_the_steps_tab_and_the_picker_agree_on_the_typical_step():
    """Its step trace times 322 steps, and its tasks only the first 15."""
    path = CORPUS / "mindspore/ascend-legacy-multistream"
    report = opscope("report", path).out
    assert "15 of 322 steps, typically 205.4 ms" in report and "322 steps · typical: step 5, 205.4 ms" in report
    async with driving(path) as app:
        tab = await app.press("5")
        assert "typical: step 5, 205.4 ms" in tab and "from the profiler's marks" in " ".join(tab.split())
        assert "5 (typical)" in await app.press("t")

"""Real files, against independent answers."""

import json

import pytest

from opscope_engine import Options, open_profile
from opscope_engine.domain.steps import StepSource
from tests.support.corpus import CORPUS, expected_answers
from tests.support.driving import opscope

ANSWERS = expected_answers()
OF_EACH_KIND = (
    "ascend/310b-raw-addcmul-sliced/",
    "ascend/910b-raw-add-pypto-aicpu/",
    "ascend/pt-2rank-text-level1/rank1",
    "ascend/pt-qwen3-4rank/rank_2",
    "chrome/kineto-2023-a100-alexnet-sync/",
    "chrome/kineto-2026-amd-vllm-graph-decode/",
    "chrome/kineto-2026-mi300-ddp-rccl/",
)


def report_of(path, *options):
    outcome = opscope("report", CORPUS / path, "--format", "json", *options)
    assert outcome.status == 0, outcome.err
    return json.loads(outcome.out)


@pytest.mark.parametrize("path", ANSWERS)
def test_known_answers_cold_and_warm(path):
    for _ in ("cold", "warm"):
        [device] = open_profile(CORPUS / path, Options(threads=4)).devices
        found = vars(device.time) | {
            "rank": device.rank or 0,
            "compute_tasks": device.compute_tasks,
            "communication_tasks": device.communication_tasks,
            "copy_tasks": device.copy_tasks,
            "units": device.units and vars(device.units),
            "bounds": {f"{bound}_ns": ns for bound, ns in device.bound_ns.items()},
            "compute_task_sum_ns": sum(device.bound_ns.values()),
            # The answers count only the steps that the profiler marked.
            "steps": len(device.steps) if device.steps.source is StepSource.MARKS else 0,
        }
        assert {name: found[name] for name in ANSWERS[path]} == ANSWERS[path]


@pytest.mark.parametrize("folder", OF_EACH_KIND)
def test_the_report_is_the_same_cold_on_one_thread_as_warm_on_several(folder):
    [path] = [path for path in ANSWERS if path.startswith(folder)]
    assert opscope("index", CORPUS / path, "--threads", 4).status == 0
    assert report_of(path, "--threads", 1, "--no-cache") == report_of(path, "--threads", 4)

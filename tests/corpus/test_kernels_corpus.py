"""Real runs of `msprof op` and its simulator, against independent answers."""

import json

import pytest

from opscope_engine import ProfileError, build_report, compare
from opscope_engine.platforms.counters.meanings import describe_counter
from opscope_engine.platforms.counters.pipes import pipe_word
from tests.support.ascend import opened, rows_of
from tests.support.corpus import CORPUS

ANSWERS = json.loads((CORPUS / "kernels.json").read_text()) if CORPUS.is_dir() else {}
MEASURED = [path for path, answer in ANSWERS.items() if "kinds" in answer]
GEMV = [path for path in MEASURED if "gemv" in path]


def report_of(path):
    with opened(CORPUS / path) as profile:
        unknown = [name for (name,) in rows_of(profile, "core_counters", "counter") if not describe_counter(name).unit]
        assert not unknown
        return build_report(profile.select_all()).as_json()


@pytest.mark.parametrize("path", [*MEASURED, *(f"{path}/visualize_data.bin" for path in GEMV)])
def test_measured_kernels(path):
    answer = ANSWERS.get(path) or ANSWERS[path.rpartition("/")[0]]
    if answer["kernel"] is None:
        with pytest.raises(ProfileError, match="the run failed"):
            report_of(path)
        return
    [kernel] = report_of(path)["kernels"]
    assert kernel["name"] == answer["kernel"]
    assert all(kernel[key] == answer[key] for key in ("duration_ns", "block_dim", "cores", "idle_cores"))
    busiest = answer["busiest"]
    assert (kernel["side"], kernel["pipe"]) == (busiest["kind"], busiest["pipe"])
    assert kernel["ratio"] == pytest.approx(busiest["ratio"], abs=6e-5)
    for name, side in answer["kinds"].items():
        assert kernel["sides"][name] == side | {"ratios": pytest.approx(side["ratios"], abs=6e-5)}


@pytest.mark.parametrize("path", sorted(ANSWERS.keys() - MEASURED))
def test_simulated_cores(path):
    answer = {key.replace("_cycles", "_ns"): value for key, value in ANSWERS[path].items()}
    [core] = report_of(path)["kernels"][0]["simulated_cores"]
    assert (core["instructions"], core["span_ns"]) == (answer["instructions"], answer["span_ns"])
    for times in ("busy_ns", "wait_ns", "barrier_ns"):
        assert core[times] == {pipe_word(pipe): ns for pipe, ns in answer.get(times, {}).items()}
    top = core["top_instruction"]
    assert [top[key] for key in ("name", "address", "pipe", "calls", "cycles")] == [*answer["top_instruction"].values()]


@pytest.mark.parametrize(
    ("case", "rules", "title"),
    [
        ("opprof-gemv/OPPROF_20250304172135_UZXJVIHHTTNZFAJD", {"uneven-cores", "ub-conflicts"}, "24 of 40 vector"),
        ("opprof-hamming", {"few-blocks", "slow-transfers", "no-overlap"}, "runs on 1 of at least 40 vector cores"),
        ("opprof-matmul", {"saturated-path", "no-overlap"}, "the cube is only 14% busy"),
        ("opprof-roofline-bin", {"uneven-cores", "slow-transfers"}, "24 blocks on 20 cube cores"),
        ("opprof-simulator", {"uneven-cores", "scalar-waits"}, "4 of 8 vector cores have no work"),
    ],
)
def test_findings(case, rules, title):
    findings = report_of(f"ascend/{case}")["findings"]
    assert {finding["rule"] for finding in findings} == rules and title in findings[0]["title"]


def test_the_two_gemv_runs_differ_by_their_balance():
    [change] = compare(*(opened(CORPUS / path).select() for path in GEMV)).kernels
    assert next(iter(change.parts_ns.items())) == ("balance", -304_225)

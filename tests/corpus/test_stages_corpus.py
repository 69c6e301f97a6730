"""Real profiles give the same answers in stages as whole."""

import pytest

from opscope_engine import Options, find_runs, open_profile, operators
from opscope_engine.domain.captures import Stage
from opscope_engine.domain.steps import StepSource
from opscope_engine.query import staged
from tests.support.corpus import CORPUS

CASES = [
    *(path for path in sorted(CORPUS.glob("chrome/kineto-*")) if path.name != "kineto-2023-v100-dlrm-8ranks"),
    *sorted(CORPUS.glob("ascend/pt-*text-level*")),
    CORPUS / "ascend/pt-2rank-db-level1",
]


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.name)
def test_early_stages_agree_with_the_whole(path, monkeypatch):
    monkeypatch.setattr(staged, "LEAST_STAGED_BYTES", 0)
    whole, cold = open_profile(path).select(), Options(cache=False)
    first = next(staged.open_in_stages(find_runs(path)[0], cold)).select()
    assert (first.window, first.time.busy_ns <= whole.time.busy_ns) == (whole.window, True)
    assert (first.time.compute_ns, first.time.communication_ns) == (whole.time.compute_ns, whole.time.communication_ns)
    is_marked = whole.device.steps.source is StepSource.MARKS
    assert first.device.steps.windows == (whole.device.steps.windows if is_marked else {})
    assert first.device.bound_ns == whole.device.bound_ns or (first.facts.form == "db" and not first.summary.counters)
    if path.parent.name == "chrome":
        with staged.open_member(path, cold, stage=Stage.OPERATORS) as final:
            assert final.select().device == whole.device
            assert list(operators(final.select(), by="name")) == list(operators(whole, by="name"))

"""The store's answers about the operators of a profile."""

from opscope_engine.analysis.filters import ALL_TASKS, TaskFilter
from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import Chip
from opscope_engine.domain.tensors import parse_tensors
from opscope_engine.platforms.opstore.store import Explanation, OpStore, open_store
from opscope_engine.platforms.opstore.verdict import FallbackVerdict, judge
from opscope_engine.query.profile import Selection

_MAX_VERDICTS = 50


def explain_operator(selection: Selection, op_type: str) -> Explanation | Unavailable:
    opened = _store_and_soc(selection)
    if isinstance(opened, Unavailable):
        return opened
    store, soc = opened
    explanation = store.explain(op_type, soc)
    if explanation.entries:
        return explanation
    return Unavailable(" ".join([f"The operator store has no type {op_type}.", *store.notes]))


def aicpu_verdicts(selection: Selection, among: TaskFilter = ALL_TASKS) -> list[FallbackVerdict] | Unavailable:
    """The distinct verdicts on the AI CPU tasks, by the time that they took."""
    opened = _store_and_soc(selection)
    if isinstance(opened, Unavailable):
        return opened
    uses = selection.rows(f"""
        SELECT op_type, min(input_shapes), input_dtypes, input_formats,
            min(output_shapes), output_dtypes, output_formats
        FROM selected WHERE unit = 'AI_CPU' AND kind = 'compute' AND {among.sql}
        GROUP BY ALL ORDER BY sum(dur_ns) DESC, op_type, input_dtypes, output_dtypes LIMIT {_MAX_VERDICTS}""")
    verdicts = (judge(*opened, use[0], parse_tensors(*use[1:4]), parse_tensors(*use[4:])) for use in uses)
    return list(dict.fromkeys(verdicts))


def _store_and_soc(selection: Selection) -> tuple[OpStore, str | None] | Unavailable:
    if not selection.platform.accelerator.has_op_store:
        return Unavailable("The CANN operator store describes Ascend operators only.")
    options = selection.profile.options
    store = selection.profile.memo.recall(open_store, lambda: open_store(options.opp))
    if isinstance(store, Unavailable):
        return store
    try:
        return store, store.choose_soc(_chip_to_look_up(selection.device.chip, options.soc))
    except ProfileError as error:
        return Unavailable(str(error))


def _chip_to_look_up(chip: Chip, given_soc: str | None) -> str | None:
    # Profiles call every A2 and A3 part a 910B, which to CANN is a first-generation chip with 30 cores.
    if (chip.name or "").replace(" ", "").lower() == "ascend910b" and chip.cube_cores != 30:
        return given_soc or "ascend910b"
    return chip.name or given_soc

"""Model FLOPs utilisation: the share of a step in which the matrix units, at their peak, could have done its work."""

import numpy as np
from msgspec import Struct

from opscope_engine.analysis.operators import has_shapes
from opscope_engine.analysis.roofline.work import task_work
from opscope_engine.analysis.structure.labels import no_model, task_labels
from opscope_engine.analysis.structure.model import in_one_step
from opscope_engine.domain.missing import Unavailable
from opscope_engine.platforms.op_classes import OpClass
from opscope_engine.query.profile import Selection, remembered
from opscope_engine.store.tape import CLASSES

_PRODUCTS = [CLASSES.index(kind) for kind in (OpClass.MATMUL, OpClass.ATTENTION, OpClass.CONVOLUTION)]
_LEAST_ESTIMATED = 0.25


class Utilisation(Struct, frozen=True):
    """An estimate, from the shapes of matmuls, attention and convolutions. Recomputed layers do not count."""

    step: int | None
    window_ns: int
    flops: float
    mfu: float | None
    """None where the chip's peak is unknown."""
    estimated_share: float
    """How much of the time in those three classes had an estimate. The true figure is higher by about the rest."""
    upper_bound: bool
    """Whether some FLOPs are an upper bound, as for attention whose mask is unknown."""

    @property
    def tflops(self) -> float:
        return self.flops / self.window_ns / 1e3


@remembered
def model_utilisation(selection: Selection) -> Utilisation | Unavailable:
    """Of the selected step or span, and else of the typical step."""
    if not selection.has("tasks"):
        return no_model(selection)
    if not has_shapes(selection.whole):
        return selection.lacks("shapes", "MFU is estimated from shapes, and none were recorded.")
    selection, labels = in_one_step(selection), task_labels(selection)
    chosen = labels.within(selection) & np.isin(labels.tasks.op_class, _PRODUCTS)
    if layers := labels.outline.layers:
        chosen &= ~np.append(layers.recomputed, False)[labels.outline.visit]
    work = task_work(selection)
    [(flops, floor_ns, estimated_share, upper_bound)] = selection.rows(
        f"""
        SELECT sum(work_flops), if(count(compute_floor_ns) = count(work_flops), sum(compute_floor_ns), NULL),
            sum(dur_ns) FILTER (work_flops IS NOT NULL) / nullif(sum(dur_ns), 0), bool_or(work_upper_bound)
        FROM {work.source} JOIN products USING (task_id)""",
        using={"products": {"task_id": labels.tasks.task_id[chosen]}},
    )
    window = selection.window
    if (estimated_share or 0) < _LEAST_ESTIMATED or not window or not (window_ns := window.end_ns - window.start_ns):
        return Unavailable("Too few of the matmuls, attention and convolutions there have shapes that give FLOPs.")
    mfu = None if floor_ns is None else floor_ns / window_ns
    return Utilisation(selection.step, window_ns, flops, mfu, estimated_share, bool(upper_bound))

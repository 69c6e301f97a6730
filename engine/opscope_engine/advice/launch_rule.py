"""What a rule about one launch of `msprof op` may need of it, and the figures that several of them use."""

from opscope_engine.advice.finding import Diagnosis, Evidence
from opscope_engine.advice.rule import Rule
from opscope_engine.analysis.kernel.cores import Side
from opscope_engine.analysis.kernel.study import Study
from opscope_engine.domain.missing import Unavailable

LaunchRule = Rule[Study, Diagnosis]

SHORTEST_JUDGED_NS = 5000
"""A core's start-up code alone takes a few microseconds."""

# Checked against docs/en/user_guide/msopprof_user_guide.md of Ascend/msopprof at 23a38066.
ALL_TABLES = "msprof op --aic-metrics=Default"


def core_times(study: Study) -> bool | Unavailable:
    main = study.kernel.main
    return bool(main and main.longest_ns) or Unavailable("No core's time was recorded.", ALL_TABLES)


def long_enough(study: Study) -> bool:
    return study.kernel.on_cores_ns >= SHORTEST_JUDGED_NS


def every_block(study: Study) -> bool | Unavailable:
    return study.kernel.has_every_block or Unavailable("Some blocks have no counters.")


def pipe_times(study: Study) -> bool | Unavailable:
    if study.kernel.is_simulated:
        return bool(study.kernel.bound) or Unavailable("The cores that do the work have no trace.")
    return bool(study.kernel.bound) or Unavailable("No pipe times were recorded.", ALL_TABLES)


def on_a_chip(study: Study) -> bool:
    """A simulation has no cost of a launch and no traffic, and is often of a few blocks on purpose."""
    return not study.kernel.is_simulated


def main_side(study: Study) -> Side:
    return study.kernel.sides[0]


def working_pipes(study: Study) -> dict[str, float]:
    """The pipes but the scalar one, which also counts as busy while it waits to hand them work. Busiest first."""
    ratios = {pipe: ratio for pipe, ratio in main_side(study).ratios.items() if pipe != "scalar"}
    return dict(sorted(ratios.items(), key=lambda item: -item[1])) or {"vec": 0}


def busy_pipes(study: Study) -> str:
    ratios = sorted(main_side(study).ratios.items(), key=lambda item: -item[1])[:4]
    pipes = [Evidence("{pipe} {share:0}", pipe=pipe, share=ratio) for pipe, ratio in ratios if ratio >= 0.02]
    return Evidence("Busy on the {side} cores: {pipes}.", side=main_side(study).name, pipes=pipes or ["nothing"])


def diagnosis(study: Study, summary: str, share: float, *evidence: str, signs: tuple[str, ...] = ()) -> Diagnosis:
    """`share` is of the time on the cores."""
    saved_ns = round(share * study.kernel.on_cores_ns)
    return Diagnosis(summary=summary, recoverable_ns=saved_ns, evidence=evidence, signs=signs)

"""Rules about a device that stands idle for want of launches."""

import numpy as np

from opscope_engine.advice.case import USUAL_SHARE, Case, DeviceRule, tasks
from opscope_engine.advice.finding import MOST_NAMED, Diagnosis, Evidence, IdleGaps
from opscope_engine.advice.idle_time import harmful_settings, idle_time, judged_share
from opscope_engine.advice.rule import Answer
from opscope_engine.analysis.gaps import DISPATCH_NS, Gaps, find_gaps
from opscope_engine.analysis.host_activity import IdleCause
from opscope_engine.analysis.operators import no_tasks
from opscope_engine.core.nesting import NONE
from opscope_engine.domain.steps import StepWindows

UNSURE_SHARE = 0.1
"""For idle time that has a less certain meaning: an offset between two clocks, or a CPU's usual overhead."""
NO_HOST = "No host calls were recorded."

_MANY_COMPILE_CALLS = 20
_STALLED_LAUNCH_NS = 1_000_000
_SETS_THE_PACE_SHARE = 0.25

# torch_npu 2.15.0, npu/npu_config.py
PRECOMPILED = (
    "Use the precompiled kernels: install CANN's kernels package, and call "
    "torch_npu.npu.set_compile_mode(jit_compile=False)."
)


@DeviceRule.of(
    "host-bound",
    {"compiling": PRECOMPILED},
    {
        "stalled": "A launch takes microseconds, unless it has to load its kernel first. Run every shape once before "
        "measuring. If it recurs, see what the driver does in those calls.",
        "CPU jax": "Put more of the step inside one jitted function, and keep Python work out of the loop.",
        "CPU": "Do more in each operator: use a larger batch, or run the model as a compiled graph. Move Python "
        "work, such as logging and preprocessing, out of the loop.",
        # vLLM 00a6e79, vllm/config/scheduler.py; vLLM 009eec3, docs/configuration/conserving_memory.md
        "vllm graphs": "Graphs are in use, so the rest is scheduling, sampling and what runs between graphs. Keep "
        "async_scheduling on, and give the engine's processes cores of their own.",
        "vllm": "No graph is replayed here. Drop --enforce-eager if it is set, and see that cudagraph_capture_sizes in "
        "--compilation-config reaches this step's tokens.",
        # sglang 0.5.10, srt/server_args.py
        "sglang graphs": "Graphs are in use, so the rest is scheduling, sampling and what runs between graphs. Drop "
        "--disable-overlap-schedule if it is set, and give the scheduler cores of its own.",
        "sglang": "No graph is replayed here. Drop --disable-cuda-graph and --disable-piecewise-cuda-graph if they are "
        "set, and see that --cuda-graph-max-bs reaches the batch size.",
        "graphs": "Graphs are in use, so look at what the host does between replays, and move it into the graph or "
        "off the main thread.",
        "serving": "Replay each step as a graph, if the engine does not yet, and let its scheduler prepare the next "
        "step while this one runs.",
        # torch 2.14.1, __init__.py and cuda/graphs.py
        "pytorch GPU compiled": 'With fixed shapes, give torch.compile mode="reduce-overhead", which replays graphs.',
        "pytorch GPU": "Launch less: with fixed shapes, replay the step as a graph, by "
        'torch.compile(mode="reduce-overhead") or torch.cuda.graph.',
        # Ascend/pytorch 91d580e, TASK_QUEUE_ENABLE.md, and 44e15c5, CPU_AFFINITY_CONF.md. NPUGraph.cpp refuses the 2.
        "torch_npu": "Speed up the host with CPU_AFFINITY_CONF=1, and with TASK_QUEUE_ENABLE=2 unless the job captures "
        "NPU graphs, which refuse it. The second can raise the peak memory.",
        # mindspore 2.10.0, graph/api.py
        "mindspore": "Run the step as a graph, with mindspore.jit or GRAPH_MODE, if it is not one yet.",
        "msprof": "Queue many launches before each synchronise, and take allocation and copies out of the loop. For "
        "a fixed sequence, capture it as a graph or give each launch more data.",
        "any": "Launch fewer, larger kernels: compile the step into one graph.",
    },
    # A pipeline needs more micro-batches, not larger ones.
    {"training !CPU|graphs|pipelined|stalled": "A larger batch, if it fits, gives each launch more work."},
    explains="host",
)
def host_bound(case: Case) -> Answer:
    if case.window is None:
        return _idle_from_totals(case) or no_tasks(case.selection)
    gaps, signs = idle_time(case).late_launches, []
    if not _takes(case, gaps, USUAL_SHARE if case.accelerator.is_device else UNSURE_SHARE):
        return None
    seen = 2 * gaps.caused_by(IdleCause.LAUNCHING).lengths.sum() > gaps.lengths.sum()
    if not seen and case.selection.facts.incomplete:
        return case.selection.lacks("host", "Some work is lost, and without its launches that looks like a slow host.")
    if not case.accelerator.is_device:
        summary, reasons = "Framework and Python time between operators", []
    elif seen:
        summary = "The device waits for the host to launch work"
        reasons = ["The next task had not been launched yet.", *host_calls(case, gaps)]
    else:
        summary = "Idle between tasks, probably waiting for the host"
        reasons = ["No launches were recorded, but many short gaps usually mean that the host is behind."]
    if judged_share(case, short_ns := _short_waits_ns(case)) >= USUAL_SHARE:
        short = "Gaps under {least_ns} before a late launch add {short_ns}, which is not counted."
        reasons.append(Evidence(short, least_ns=DISPATCH_NS, short_ns=short_ns))
    if 2 * (stalled_ns := _in_stalled_launches_ns(case, gaps)) > gaps.time.length_ns:
        stalled = "In {stalled_ns} of that, the host is inside launch calls of over {least_ns} each."
        reasons.append(Evidence(stalled, stalled_ns=stalled_ns, least_ns=_STALLED_LAUNCH_NS))
        signs.append("stalled")
    elif seen and case.accelerator.is_device and _takes(case, gaps, _SETS_THE_PACE_SHARE):
        reasons.append("Where the host sets the pace, faster kernels only lengthen the gaps.")
    if 2 * gaps.lengths.max() > gaps.time.length_ns:
        reasons.append("One gap is most of that, so it may not recur.")
    if case.selection.facts.settings.get("with_stack") == "true":
        reasons.append("Recording stacks slows the host: confirm this in a capture without them.")
    else:
        reasons.append("Profiling slows the host too, so compare with an unprofiled run.")
    if (call := case.runtime.compile_call) and (count := _calls_named(case, call)) >= _MANY_COMPILE_CALLS:
        slow = "{launches} launches take the slow path of online compilation ({call})."
        reasons.append(Evidence(slow, launches=count, call=call))
        signs.append("compiling")
    return _about(gaps, summary, reasons, IdleCause.LAUNCHING if seen else IdleCause.UNKNOWN, *signs)


def _short_waits_ns(case: Case) -> int:
    """The table of gaps puts these down to launching too, so without them the two would seem to disagree."""
    gaps = find_gaps(case.selection)
    assert isinstance(gaps, Gaps)
    lengths = gaps.caused_by(IdleCause.LAUNCHING).lengths
    return int(lengths[lengths < DISPATCH_NS].sum())


def _in_stalled_launches_ns(case: Case, gaps: Gaps) -> int:
    """The time of the gaps that are put down to one long call that launches a single kernel."""
    long = gaps[(gaps.lengths > _STALLED_LAUNCH_NS) & (gaps.span_id != NONE)]
    query = f"""SELECT sum(least(idle_ns, dur_ns)) FROM blamed JOIN host_spans USING (span_id)
        WHERE dur_ns > {_STALLED_LAUNCH_NS} AND regexp_matches(name, '^(cu|hip)\\w*LaunchKernel')"""
    blamed = {"span_id": long.span_id, "idle_ns": long.lengths}
    return int(case.selection.value(query, using={"blamed": blamed}) or 0) if long else 0


def _calls_named(case: Case, prefix: str) -> int:
    """With its kernel cached, a compile call is too short to be blamed for a gap of its own, so they are counted."""
    query = "SELECT count(*) FROM host_spans WHERE prefix(name, ?) AND start_ns BETWEEN ? AND ?"
    return int(case.selection.value(query, [prefix, *(case.window or (0, 0))]))


def _idle_from_totals(case: Case) -> Diagnosis | None:
    if case.selection.facts.incomplete:
        return None
    if case.time is None or (share := judged_share(case, idle_ns := case.time.idle_ns)) < USUAL_SHARE:
        return None
    idle = "It is idle for {idle_ns}, {share} of the time. Totals do not tell why."
    summary, evidence = "Idle, probably waiting for the host", (Evidence(idle, idle_ns=idle_ns, share=share),)
    return Diagnosis(summary=summary, recoverable_ns=idle_ns, evidence=evidence, behind="ranks")


@DeviceRule.of(
    "pauses",
    {
        "named": "Open those calls to see what they do, and shorten that or move it off the thread that launches.",
        "CPU between-steps": "See what the caller does between steps, such as preparing input or logging, and move it "
        "to another thread or do it less often.",
        "CPU": "See what the program does at those times, and whether another process takes its cores.",
        # torch_npu 2.15.0, profiler/experimental_config.py
        "torch_npu": "To name the cause, capture the CPU too, with with_stack=True and "
        "experimental_config=torch_npu.profiler._ExperimentalConfig(gc_detect_threshold=1).",
        "any": "To name the cause, record the host's calls with stacks, or mark its phases with named ranges.",
    },
    {
        "named|CPU": "",
        "serving": "A server also stands idle when it has no requests.",
        "any": "The usual ones are data loading, logging, checkpoints and garbage collection.",
    },
    needs=[tasks],
    explains="host",
)
def pauses(case: Case) -> Answer:
    gaps, selection = idle_time(case).pauses, case.selection
    if not case.steps and not gaps and idle_time(case).outside_work:
        return selection.lacks("steps", "No task was recorded in a step, so a pause may lie outside the work.")
    if not _takes(case, gaps, USUAL_SHARE):
        return None
    calls, summary = host_calls(case, gaps), "{gaps:pause} in which the host issues no work"
    reasons = [*calls] or ["No recorded host call explains that."]
    if not selection.has("host_spans"):
        summary, reasons = "{gaps:long pause}, cause unknown", [NO_HOST]
        if case.accelerator.is_device:
            reasons.append("Tasks that are missing from the file would look the same.")
    if 2 * len(gaps) < case.steps:
        reasons.append(Evidence("Most of the {steps} steps have no such pause.", steps=case.steps))
    signs = ["named"] if calls else []
    between = np.isin(gaps.end_ns, StepWindows.of(selection.device.steps.windows).start_ns)
    if 2 * (between_ns := gaps.lengths[between].sum()) > gaps.time.length_ns:
        much = "All" if between.all() else "{between_ns}"
        reasons.insert(0, Evidence(much + " of that is between steps.", between_ns=between_ns))
        signs.append("between-steps")
    return _about(gaps, Evidence(summary, gaps=len(gaps)), reasons, IdleCause.UNKNOWN, *signs)


@DeviceRule.of(
    "late-starts",
    "Look for a stream that waits on an event, and for another process on the same device. If the trace "
    "was sampled or its buffer overflowed, the missing kernels look like this too.",
    needs=[tasks],
)
def late_starts(case: Case) -> Answer:
    gaps = idle_time(case).late_starts
    reason = "The next task had been launched already, so the device waited for something other than the host."
    return _about(gaps, "Launched work starts late", [reason]) if _takes(case, gaps, UNSURE_SHARE) else None


@DeviceRule.of(
    "environment",
    # Ascend/pytorch 91d580e, TASK_QUEUE_ENABLE.md.
    {"ASCEND_LAUNCH_BLOCKING": "Unset ASCEND_LAUNCH_BLOCKING."},
    {"ASCEND_GLOBAL_LOG_LEVEL": "Set ASCEND_GLOBAL_LOG_LEVEL=3."},
    behind=IdleGaps(),
    explains="host",
)
def environment(case: Case) -> Answer:
    if not (settings := harmful_settings(case)):
        return None
    gaps = idle_time(case).from_settings if case.window else None
    return Diagnosis(
        summary="Debug setting left on",
        subject=", ".join(f"{name}={case.selection.facts.environment[name]}" for name in settings),
        recoverable_ns=gaps.time.length_ns if gaps else 0,
        evidence=(*settings.values(), *([extent(gaps)] if gaps else [])),
        signs=tuple(settings),
        during=gaps.time if gaps else None,
        regardless_of_time=True,
    )


def _takes(case: Case, gaps: Gaps, share: float) -> bool:
    return bool(gaps) and judged_share(case, gaps.time.length_ns) >= share


def _about(
    gaps: Gaps, summary: str, reasons: list[str], cause: IdleCause = IdleCause.UNKNOWN, *signs: str
) -> Diagnosis:
    return Diagnosis(
        summary=summary,
        recoverable_ns=gaps.time.length_ns,
        evidence=(extent(gaps), *reasons),
        signs=signs,
        behind=IdleGaps(cause),
        during=gaps.time,
    )


def extent(gaps: Gaps) -> str:
    lengths = gaps.lengths
    figures = {"idle_ns": lengths.sum(), "gaps": len(gaps), "median_ns": np.median(lengths), "most_ns": lengths.max()}
    spread = "one gap" if len(gaps) == 1 else "{gaps} gaps (median {median_ns}, longest {most_ns})"
    return Evidence("Nothing runs for {idle_ns}, in " + spread + ".", **figures)


def host_calls(case: Case, gaps: Gaps) -> list[str]:
    calls = case.selection.records(
        f"""SELECT name, sum(idle_ns) / {gaps.time.length_ns} AS share FROM blamed JOIN host_spans USING (span_id)
        GROUP BY name ORDER BY share DESC, name LIMIT {MOST_NAMED}""",
        using={"blamed": {"span_id": gaps.span_id, "idle_ns": gaps.lengths}},
    )
    named = [Evidence("{name} ({share:0})", **call) for call in calls]
    return [Evidence("Host calls behind that: {host_calls}.", host_calls=named)] if named else []

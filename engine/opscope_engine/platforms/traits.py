"""How runtimes and accelerators differ. Analyses ask for a trait, never for a name, so a new one is a record here."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from msgspec import Struct

from opscope_engine.domain.missing import Need
from opscope_engine.domain.summary import ASCEND, Chip, Facts
from opscope_engine.platforms import recipes
from opscope_engine.platforms.peaks import Peaks, ascend_peaks, gpu_peaks


class Accelerator(Struct, frozen=True):
    name: str
    is_device: bool = True
    """False where the tasks run on the host's own threads, so that nothing is launched."""
    core_name: str = "core"
    peaks: Callable[[Chip], Peaks] = gpu_peaks
    has_pipe_counters: bool = False
    has_aicpu: bool = False
    has_op_store: bool = False
    records_copies: bool = True
    """False where only some forms of a run have its copies. They do not bound the window, so that all forms agree."""
    records_task_shapes: bool = False
    """Whether a task has shapes of its own, and not those of the operator that launched it."""
    records_clock: bool = False
    records_workspace: bool = False
    records_transfers: bool = False
    """Whether collectives' sizes and packets are recorded by the communication library, and not as shapes."""
    runs_one_block_per_core: bool = False
    matmul_alignment_bytes: int = 16
    """Off a multiple of this, a matrix's contiguous axis is slow whatever the counters say."""


class Runtime(Struct, frozen=True, eq=False):
    name: str
    settings: Mapping[Need, str] = {}
    """The profiler setting that records each kind of data."""
    recipe: str | None = None
    """A whole capture with all of those settings."""
    settings_for: str | None = None
    """The accelerator that the settings and the recipe are for, if not for any."""
    steps_are_requests: bool = False
    """Whether the caller decides when the next step comes."""
    wraps_launches: bool = False
    """Whether each launch is in an operator with no namespace, named for the kernel, inside the framework's."""
    operators_name_work: bool = False
    """Whether the launching operator's name says what a kernel computes."""
    has_operator_table: bool = False
    """Whether its profiler writes a table of host operators, which its users know."""
    compile_call: str | None = None
    """How the name of a host call begins that compiles an operator as it launches it."""
    bare_launch: str | None = None
    """The one name of every call that launches a task, where the call around it says more."""
    framework: str | None = None
    """Whose operators it runs, if not its own."""
    image_format: str | None = None
    """The layout of every image tensor, where the profile records none."""


_NPU_ACTIVITIES = "activities=[torch_npu.profiler.ProfilerActivity.CPU, torch_npu.profiler.ProfilerActivity.NPU]"
_NPU_LEVEL_1 = (
    "experimental_config=torch_npu.profiler._ExperimentalConfig(profiler_level=torch_npu.profiler.ProfilerLevel.Level1"
)
_MINDSPORE_ACTIVITIES = "activities=[ProfilerActivity.CPU, ProfilerActivity.NPU]"
_MINDSPORE_LEVEL_1 = "experimental_config=mindspore.profiler._ExperimentalConfig(profiler_level=ProfilerLevel.Level1"
_TORCH_ACTIVITIES = "activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]"


def _torch_style(package: str, activities: str) -> dict[Need, str]:
    return {
        "tasks": activities,
        "host": activities,
        "shapes": "record_shapes=True",
        "messages": "record_shapes=True",
        "stacks": "with_stack=True",
        "memory": "profile_memory=True",
        "steps": f"schedule={package}.profiler.schedule(wait=0, warmup=1, active=3, repeat=1), "
        "and prof.step() each step",
    }


ACCELERATORS = [
    Accelerator(
        ASCEND,
        core_name="AI Core",
        peaks=ascend_peaks,
        has_pipe_counters=True,
        has_aicpu=True,
        has_op_store=True,
        records_copies=False,
        records_task_shapes=True,
        records_clock=True,
        records_workspace=True,
        records_transfers=True,
        runs_one_block_per_core=True,
        matmul_alignment_bytes=128,
    ),
    Accelerator("GPU", core_name="multiprocessor"),
    Accelerator("CPU", is_device=False),
]

RUNTIMES = [
    Runtime(
        "torch_npu",
        {
            **_torch_style("torch_npu", _NPU_ACTIVITIES),
            "counters": f"{_NPU_LEVEL_1}, aic_metrics=torch_npu.profiler.AiCMetrics.PipeUtilization)",
            "conflicts": f"{_NPU_LEVEL_1}, aic_metrics=torch_npu.profiler.AiCMetrics.ResourceConflictRatio)",
            "shapes": f"record_shapes=True, {_NPU_LEVEL_1})",
            "host": f"{_NPU_ACTIVITIES}, and keep trace_view.json or the database",
            "communication": f"{_NPU_LEVEL_1})",
        },
        recipes.TORCH_NPU,
        wraps_launches=True,
        compile_call="aclopCompileAndExecute",
        framework="pytorch",
    ),
    Runtime(
        "msprof",
        {
            "tasks": "msprof --task-time=on",
            "counters": "msprof --ai-core=on --aic-mode=task-based --aic-metrics=PipeUtilization",
            "conflicts": "msprof --ai-core=on --aic-mode=task-based --aic-metrics=ResourceConflictRatio",
            "shapes": "msprof --task-time=l1",
            "memory": "msprof --task-memory=on",
            "host": "msprof --ascendcl=on --runtime-api=on",
            "communication": "msprof --task-time=l1 --hccl=on",
        },
        recipes.MSPROF,
        bare_launch="launch",
    ),
    Runtime(
        "mindspore",
        {
            **_torch_style("mindspore", _MINDSPORE_ACTIVITIES),
            "counters": f"{_MINDSPORE_LEVEL_1}, aic_metrics=AicoreMetrics.PipeUtilization)",
            "conflicts": f"{_MINDSPORE_LEVEL_1}, aic_metrics=AicoreMetrics.ResourceConflictRatio)",
            "communication": f"{_MINDSPORE_LEVEL_1})",
        },
        recipes.MINDSPORE,
        settings_for=ASCEND,
        operators_name_work=True,
        has_operator_table=True,
    ),
    Runtime("pytorch", _torch_style("torch", _TORCH_ACTIVITIES), recipes.PYTORCH, operators_name_work=True),
    Runtime(
        "nsight",
        {
            "tasks": "nsys profile --trace=cuda,nvtx",
            "host": "nsys profile --trace=cuda,nvtx, and for operators torch.autograd.profiler.emit_nvtx()",
            "shapes": "torch.autograd.profiler.emit_nvtx(record_shapes=True) around the steps",
            "steps": 'torch.cuda.nvtx.range(f"step {step}") around each step',
            "messages": "nsys profile --trace=cuda,nvtx, then nsys export --type sqlite --include-blobs=true",
        },
        recipes.NSIGHT,
        operators_name_work=True,
    ),
    Runtime(
        "onert",
        {"tasks": "TRACING_MODE=1", "shapes": "TRACING_MODE=1", "steps": "TRACING_MODE=1"},
        recipes.ONERT,
        steps_are_requests=True,
        image_format="NHWC",
    ),
    Runtime("onnxruntime", steps_are_requests=True),
    Runtime("jax", {"steps": 'with jax.profiler.StepTraceAnnotation("train", step_num=step):'}, recipes.JAX),
]


class Platform(NamedTuple):
    runtime: Runtime
    accelerator: Accelerator

    def capture_setting(self, need: Need) -> str | None:
        return self.runtime.settings.get(need) if self._has_settings else None

    @property
    def capture_recipe(self) -> str | None:
        return self.runtime.recipe if self._has_settings else None

    @property
    def _has_settings(self) -> bool:
        return self.runtime.settings_for in (None, self.accelerator.name)


def platform_of(facts: Facts) -> Platform:
    """A runtime or accelerator with no record has the default traits."""
    return Platform(
        next((known for known in RUNTIMES if known.name == facts.runtime), None) or Runtime(facts.runtime),
        next((known for known in ACCELERATORS if known.name == facts.accelerator), None)
        or Accelerator(facts.accelerator),
    )

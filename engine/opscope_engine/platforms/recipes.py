"""For each profiler, one capture that records all that the analyses read. `$metrics` is a group of counters.

No line is over 78 columns, so that the report never has to break one.
"""

_STEPS = """\
) as prof:
    for _ in range(14):
        run_one_step()
        prof.step()"""

_SCHEDULED = """\
    schedule=profiler.schedule(
        skip_first=10, wait=0, warmup=1, active=3, repeat=1
    ),
    on_trace_ready=profiler.tensorboard_trace_handler("profile"),
    record_shapes=True, profile_memory=True, with_stack=True,"""


def _on_ascend(package: str, metrics_enum: str) -> str:
    return f"""\
from {package} import profiler

with profiler.profile(
    activities=[profiler.ProfilerActivity.CPU, profiler.ProfilerActivity.NPU],
{_SCHEDULED}
    experimental_config=profiler._ExperimentalConfig(
        profiler_level=profiler.ProfilerLevel.Level1,
        aic_metrics=profiler.{metrics_enum}.$metrics,
    ),
{_STEPS}"""


TORCH_NPU = _on_ascend("torch_npu", "AiCMetrics")
MINDSPORE = _on_ascend("mindspore", "AicoreMetrics")

PYTORCH = f"""\
from torch import profiler

with profiler.profile(
    activities=profiler.supported_activities(),
{_SCHEDULED}
{_STEPS}"""

MSPROF = """\
msprof --output=profile --task-time=l1 --task-memory=on --hccl=on \\
  --ascendcl=on --runtime-api=on --ai-core=on --aic-mode=task-based \\
  --aic-metrics=$metrics ./program"""

MSPROF_OP = "msprof op --output=profile --aic-metrics=Default ./program"

NSIGHT = """\
# nsys profile --trace=cuda,nvtx --cuda-graph-trace=node -o run python job.py
# nsys export --type sqlite --include-blobs=true run.nsys-rep
import torch

with torch.autograd.profiler.emit_nvtx(record_shapes=True):
    for step in range(4):
        with torch.cuda.nvtx.range(f"step {step}"):
            run_one_step()"""

ONERT = "TRACING_MODE=1 ./program"

JAX = """\
import jax

with jax.profiler.trace("profile", create_perfetto_trace=True):
    for step in range(4):
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            jax.block_until_ready(run_one_step())"""

# vLLM 0.15.0, config/profiler.py
VLLM = """\
vllm serve MODEL --profiler-config '{"profiler": "torch",
  "torch_profiler_dir": "/tmp/profile", "torch_profiler_record_shapes": true}'
vllm bench serve --model MODEL --num-prompts 4 --profile"""

# vllm-ascend, profiler/torch_npu_profiler.py. Its workers may leave the capture unexported.
VLLM_ASCEND = f"""\
{VLLM}
python -c 'from torch_npu.profiler.profiler import analyse
analyse("/tmp/profile")'"""

# SGLang, ProfileReqInput in srt/managers/io_struct.py
SGLANG = """\
curl localhost:30000/start_profile -H 'Content-Type: application/json' \\
  -d '{"output_dir": "/tmp/profile", "num_steps": 10,
       "record_shapes": true, "with_stack": true}'"""

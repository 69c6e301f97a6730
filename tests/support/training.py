"""A staged PyTorch step with a host: modules, a backward thread, an optimiser, and a task that nothing launched."""

from tests.support.staged import span, staged_profile, task


def training_profile():
    def call(start_ns, key, thread="main"):
        return span("cudaLaunchKernel", start_ns, 2, "runtime", thread, key=key)

    spans = [
        span("nn.Module: Net_0", 0, 50, "module"),
        span("model.py(7): forward", 1, 48, "python"),
        span("nn.Module: Linear_0", 10, 20, "module"),
        span("torch/nn/modules/linear.py(1): forward", 11, 18, "python"),
        span("aten::linear", 12, 10),
        span("aten::mm", 14, 6, key=100),
        call(16, 1),
        span("aten::relu", 35, 6),
        call(36, 2),
        span("MmBackward0", 60, 10, thread="autograd", forward_key=100),
        span("aten::mm", 62, 6, thread="autograd"),
        call(63, 3, "autograd"),
        span("Optimizer.step", 75, 10, "range"),
        span("aten::add_", 76, 6),
        call(77, 4),
        span("enumerate(DataLoader)#next", 225, 170, "range"),
        span("aten::fill_", 396, 4),
        call(397, 5),
    ]
    tasks = [
        task("gemm", 100, 30, call_key=1),
        task("relu", 130, 10, call_key=2),
        task("gemm_grad", 140, 60, call_key=3),
        task("sgd", 200, 20, call_key=4),
        task("fill", 400, 7, call_key=5),
        task("stray", 410, 3),
    ]
    return staged_profile(tasks, host_spans=spans, facts={"runtime": "pytorch", "accelerator": "GPU"})

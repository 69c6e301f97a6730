"""A small profile with something on every lane of the timeline. Its window is 0 to 6,300 µs from `BASE_NS`."""

from tests.support.staged import span, staged_profile, task

BASE_NS = 1_700_000_000_000_000_000
US = 1000


def at(us):
    return BASE_NS + us * US


def busy_profile():
    def ran(name, start_us, dur_us, **columns):
        step = 1 if start_us < 3000 else 2
        return task(name, at(start_us), dur_us * US, **{"stream": "2", "unit": "AI_CORE", "step": step} | columns)

    def called(name, start_us, dur_us, category, **columns):
        return span(name, at(start_us), dur_us * US, category, **columns)

    return staged_profile(
        [
            ran("MatMul_1", 0, 1000, op_type="MatMul", call_key=1),
            ran("Add_1", 1200, 100, op_type="Add"),
            ran("Index_1", 500, 300, op_type="Index", unit="AI_CPU", stream="10"),
            ran("allReduce_1", 800, 1200, op_type="allReduce", kind="communication", unit=None, stream=None),
            ran("MatMul_2", 3000, 1500, op_type="MatMul", call_key=2),
            ran("Add_2", 4600, 200, op_type="Add", call_key=2),
            ran("Cast_2", 6000, 300, op_type="Cast"),
        ],
        host_spans=[
            called("train.py(7): main", -500, 6000, "python"),
            called("forward", -400, 3300, "range"),
            called("aten::mm", -300, 200, "operator"),
            called("launch_one", -250, 100, "runtime", key=1),
            called("aten::addmm", 2000, 800, "operator", input_shapes="8,8;8"),
            called("launch_graph", 2200, 400, "runtime", key=2),
            called("load_batch", 3500, 900, "python", thread="loader"),
        ],
        memory=[
            {"component": "allocator", "time_ns": at(us), "allocated_bytes": mib << 20, "reserved_bytes": 8 << 20}
            for us, mib in ((100, 2), (3000, 8), (3001, 1))
        ],
        samples=[{"name": "core_mhz", "time_ns": at(us), "value": 1800} for us in (-500, 0)],
    )

"""Small MindSpore and onert profiles with known answers."""

import json

MINDSPORE_CPU = {
    "cpu_op_execute_timestamp_0.txt": (
        "Default/net/fc2-Dense/MatMul-op0;HostCpuOps;1798791563000300001,0.2,1 1798791563010300001,0.4,1 \n"
        "Default/net/fc1-Dense/MatMul-op0;HostCpuOps;1798791563000000001,0.1,0 1798791563010000001,0.1,0 \n"
        "Default/net/ReLU-op1;HostCpuOps;1798791563000900001,5e-05,0 1798791563010900001,5e-05,0 \n"
    ),
    "cpu_framework_0.txt": (
        "MatMul;MatMul-op0;7;input_1:[32, 4];input_2:[4, 8];\n"
        "MatMul;MatMul-op0;7;input_1:[32, 8];input_2:[8, 2];\n"
        "ReLU;ReLU-op1;7;input_1:[];input_2:NoShape;input_3:[2];\n"
        ";;7;\n"
        "MatMul;MatMul-op0;7;input_1:[16, 4];input_2:[4, 8];\n"
        "MatMul;MatMul-op0;7;input_1:[16, 8];input_2:[8, 2];\n"
    ),
    "cpu_op_detail_info_0.csv": (
        "op_side,op_type,op_name,full_op_name,op_occurrences,op_total_time(ms),op_avg_time(ms)\n"
        "Host,MatMul,MatMul-op0,Default/net/fc1-Dense/MatMul-op0,2,0.2,0.1\n"
        "Host,MatMul,MatMul-op0,Default/net/fc2-Dense/MatMul-op0,2,0.6,0.3\n"
        "Host,ReLU,ReLU-op1,Default/net/ReLU-op1,2,0.0001,5e-05\n"
    ),
    "cpu_op_type_info_0.csv": (
        "op_type,type_occurrences,execution_frequency(per-step),total_compute_time,avg_time(ms),percent\n"
        "MatMul,4,2,0.8,0.2,0.99\nReLU,2,1,0.0001,5e-05,0.01\n"
    ),
}

GPU_START_NS = 1_700_000_000_000_000_000

MINDSPORE_GPU = {
    "gpu_op_execute_timestamp_3.txt": (
        f"Default/fc/MatMul-op0;GpuOps;{GPU_START_NS + 10_000},20 \n"
        f"Default/AllReduce-op1;GpuOps;{GPU_START_NS + 40_000},20 \n"
    ),
    "activity_execute_timestamp_3.txt": (
        f"gemm<float, 2>(a;b);7;{GPU_START_NS + 15_000};2.5\n"
        f"gemm<float, 2>(a;b);7;{GPU_START_NS + 35_000};1\n"
        f"ncclKernel_AllReduce_RING;9;{GPU_START_NS + 45_000};10\n"
    ),
    "gpu_framework_3.txt": "MatMul;MatMul-op0;4;input_1:(32, 8);input_2:(8,);\n",
    "gpu_op_detail_info_3.csv": (
        "op_side,op_type,op_name,op_full_name,op_occurrences,op_total_time(us),cuda_activity_cost_time(us),"
        "cuda_activity_call_count\n"
        "Device,MatMul,MatMul-op0,Default/fc/MatMul-op0,1,20,3.5,2\n"
        "Device,AllReduce,AllReduce-op1,Default/AllReduce-op1,1,20,10,1\n"
    ),
    "cpu_op_execute_timestamp_3.txt": "Default/GetNext-op2;host_cpu_ops;5000002000,0.001 \n",
    "start_time_3.txt": f"host_monotonic_raw_time(ns): 5000000000\ngpu_start_time(ns): {GPU_START_NS}\n",
    "step_trace_profiling_3.txt": (
        f"Default/GetNext-op2,{GPU_START_NS} Default/fc/MatMul-op0,{GPU_START_NS + 10_000} "
        f"Default/AllReduce-op1,{GPU_START_NS + 40_000} Default/Adam-op3,{GPU_START_NS + 70_000} "
        f"Default/AllReduce-op1,{GPU_START_NS + 40_000},{GPU_START_NS + 60_000} \n"
    ),
    "profiler_info_3.json": '{"ms_version": "2.2.14", "rank_id": "11", "rank_size": 16, "token": "secret"}',
}

_OP_INFO = {
    "input_0": {"format": "NC1HWC0", "data_type": "NUMBER_TYPE_FLOAT16", "shape": "2,3"},
    "input_1": {"format": "FRAC_Z", "data_type": "FLOAT32", "shape": [4, 5]},
    "output_0": {"format": "DEFAULT", "data_type": "FLOAT16", "shape": [6]},
}

MINDSPORE_ASCEND = {
    "output_timeline_data_1.txt": (
        "op_name, stream_id, start_time(ms), duration(ms)\nDefault/conv/Conv2D-op1,519,1000.10001,0.2\n"
    ),
    "aicpu_intermediate_1.csv": (
        "serial_number,op_type,total_time,dispatch_time,execution_time,run_start,run_end\n"
        "1,GetNext,0.9,0.1,0.2,1000010,1000060\n"
    ),
    "aicore_intermediate_1_detail.csv": "full_op_name,execution_time\nDefault/conv/Conv2D-op1,0.2\n",
    "framework_raw_1.csv": (
        "task_id,stream_id,block_dim,full_op_name,op_name,op_type,subgraph,op_info\n"
        '4,519,32,Default/conv/Conv2D-op1,Conv2D-op1,Conv2D,Default,"' + json.dumps(_OP_INFO).replace('"', '""') + '"\n'
    ),
    "step_trace_raw_1_detail_time.csv": (
        "step_num,start_point,end_point,total,fp_point,bp_point,iteration_interval,fp_and_bp,tail,"
        "stream_520_parallel_0_start_point,stream_520_parallel_0_end_point,stream_520_parallel_0\n"
        "1,100000000,100100000,100000,100010000,100040000,10000,30000,60000,100020000,100050000,30000\n"
        "2,100100000,100200000,100000,100110000,100140000,10000,30000,60000,100120000,100160000,40000\n"
        "-,100050000,100150000,100000,100060000,100090000,10000,30000,60000,100070000,100105000,35000\n"
    ),
}


def onert_trace(*spans, more=()):
    """Each span is a name, a lane, a start and an end in microseconds, and then any input shapes."""
    events = []
    for name, tid, start, end, *shapes in spans:
        args = {f"input_shape_{place}": shape for place, shape in enumerate(shapes) if shape}
        events.append({"name": name, "pid": "0", "tid": tid, "ph": "B", "ts": str(start), "args": args})
        events.append({"name": name, "pid": "0", "tid": tid, "ph": "E", "ts": str(end)})
    events.sort(key=lambda event: int(event["ts"]))
    return '{\n"traceEvents": [\n' + "".join(f"{json.dumps(event)},\n" for event in (*events, *more)) + "{ }\n]\n}\n"


def _summary(label, mean_us):
    statistics = {"Avg_Time": mean_us, "Min_Time": 1, "Max_Time": 90}
    return json.dumps({"Execution_Data": {"cpu": {label: statistics}, "memory": {}, "runtime": {"Graph": statistics}}})


def _table(count, latency_us):
    return (
        f"# Session: 0, Subgraph: 0, Running count: {count}\n"
        "| latency(us) | rss_min(kb) | rss_max(kb) | page_reclaims_min | page_reclaims_max | \n"
        f"| --- | --- | --- | --- | --- | \n| {latency_us + 5} | 0 | 0 | 0 | 0 | \n\n## Op \n"
        "| Op name | backend | latency(us) | latency(%) | a | b | c | d | \n"
        f"| #0 model $0 subgraph @0 Conv2D | cpu | {latency_us} | 90.0 | 0 | 0 | 0 | 0 | \n\n"
    )


ONERT = {
    "trace.chrome.json": onert_trace(
        ("$0 subg", "$0 sess, $0 subg", 100, 200),
        ("@0 Conv2D", "$0 sess, $0 subg, cpu", 110, 150, "shape(1 8 8 3)", None, "shape(16)"),
    ),
    "trace.json": _summary("$0 session $0 subgraph $0 Conv2D", 40) + _summary("$1 session $0 subgraph $0 Conv2D", 7),
    "trace.table.md": _table(0, 40) + _table(1, 21),
    "exec_time.json": json.dumps(
        {
            "cpu": {
                "Conv2D": {"0": [[10000, 100], [100000, 1000], [200000, 1500]], "1": [[7, 42]]},
                "ruy": {"0": [[800, 3]]},
            },
            "ruy": {"Conv2D": {"0": [[60000, 10], [70000, 500]]}, "Add": {"0": [[64, 2147483647]]}},
        }
    ),
}


def write_files(folder, files, *only):
    folder.mkdir(parents=True, exist_ok=True)
    for name in only or files:
        (folder / name).write_text(files[name])
    return folder

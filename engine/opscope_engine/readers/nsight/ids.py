"""The names of an export's tables, and the parts of its global ids."""

KERNELS, MEMCPYS, MEMSETS, GRAPHS, CALLS = (
    f"CUPTI_ACTIVITY_KIND_{kind}" for kind in ("KERNEL", "MEMCPY", "MEMSET", "GRAPH_TRACE", "RUNTIME")
)
NVTX, METRICS, SESSION = "NVTX_EVENTS", "GPU_METRICS", "TARGET_INFO_SESSION_START_TIME"
DEVICE_WORK = (KERNELS, MEMCPYS, MEMSETS, GRAPHS)

ID_BITS = 24
"""From the top, a global id has the machine and VM, then this many bits for the process and as many for the thread."""
ID_MASK = (1 << ID_BITS) - 1

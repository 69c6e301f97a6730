"""The smallest Ascend profile that goes through a real reader."""

import csv
import json

HEADER = ("Step Id", "Name", "Type", "Accelerator Core", "Start Time(us)", "Duration(us)", "Input Shapes")
PIPES = ("aic_mac_ratio", "aic_scalar_ratio", "aic_mte2_ratio", "aiv_vec_ratio")
EPOCH_US = 1_760_000_000_000_001

STEP = (
    ("mm_a", "MatMul", "AI_CORE", 0, 400, '"64,64;64,64"', 0.9, 0.1, 0.3, 0),
    ("mm_b", "MatMul", "AI_CORE", 400, 100, '"8,64;64,8"', 0.2, 0.1, 0.8, 0),
    ("hcom_allReduce__1_0_1", "hcom_allReduce_", "HCCL", 450, 250, "N/A", *["N/A"] * 4),
    ("add", "Add", "AI_VECTOR_CORE", 800, 150, '"64;64"', 0, 0.2, 0.3, 0.7),
    ("cast", "Cast", "AI_VECTOR_CORE", 950, 50, '"64"', 0, 0.4, 0.1, 0.1),
)


def write_kernels(path, rows=STEP, steps=2, start_us=EPOCH_US):
    """Steps of 1 ms, numbered from 1."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER + PIPES)
        for step in range(steps):
            writer.writerows((step + 1, *row[:3], start_us + 1000 * step + row[3], *row[4:]) for row in rows)
    return path


def write_rank(folder, rank, **table):
    write_kernels(folder / "ASCEND_PROFILER_OUTPUT" / "kernel_details.csv", **table)
    (folder / f"profiler_info_{rank}.json").write_text(json.dumps({"config": {}, "rank_id": rank}))
    return folder


def write_ranks(folder, ranks=(0, 1), **table):
    for rank in ranks:
        write_rank(folder / f"rank{rank}_ascend_pt", rank, **table)
    return folder

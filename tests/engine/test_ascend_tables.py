"""Kernel tables in each dialect, and as people keep them."""

import csv
import gzip
import random
import re
from decimal import ROUND_HALF_UP, Decimal

import pytest

from opscope_engine.core.errors import ProfileError
from opscope_engine.core.options import Options
from opscope_engine.domain.activity import TimeSplit
from opscope_engine.domain.summary import Chip
from opscope_engine.query.opening import open_profile
from tests.support.ascend import EPOCH_NS, KERNEL_HEADER, MATMUL, at, kernel_rows, opened, rows_of, table_text, write

PLAIN_HEADER = ["Name", "Start Time(us)", "Duration(us)"]
START, DURATION, MAC = map(KERNEL_HEADER.index, ("Start Time(us)", "Duration(us)", "aic_mac_ratio"))


def content_of(profile):
    return rows_of(profile, "tasks"), profile.db.records(f"FROM {profile.across_ranks('counters')}"), profile.notes


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return opened(write(tmp_path_factory.mktemp("clean") / "kernel_details.csv", kernel_rows()))


def test_tasks_have_exact_times_and_plain_columns(clean):
    assert rows_of(clean, "tasks", "kind, unit, stream, start_ns, dur_ns, wait_ns, block_dim, input_shapes, bound") == [
        ("compute", "AI_CORE", "2", EPOCH_NS + 100_213, 1_250_500, 0, 20, "8,1024;1024,64", "cube"),
        ("compute", "AI_VECTOR_CORE", "2", EPOCH_NS + 1_400_000, 40_000, 49_287, 40, "8,64;", "mte"),
        ("communication", None, None, EPOCH_NS + 1_420_000, 100_000, 0, None, None, None),
    ]
    assert clean.devices[0].time == TimeSplit(1_419_787, 1_290_500, 100_000, 80_000, 0, 49_287)
    assert clean.notes == []


def test_the_chip_is_recovered_from_the_counters(clean):
    assert clean.devices[0].chip == Chip(cube_cores=20, vector_cores=40, mhz=1650)


def respelled(spell, rows=None):
    header, *rows = rows or kernel_rows()
    numeric = re.compile(r"[\d.]+\t?")
    return [header, *([spell(str(cell)) if numeric.fullmatch(str(cell)) else cell for cell in row] for row in rows)]


def grouped(cell):
    whole, point, fraction = cell.strip().partition(".")
    return f"{int(whole):,}{point}{fraction}"


def with_header(spell):
    header, *rows = kernel_rows()
    return [list(map(spell, header)), *rows]


CLEAN = table_text(kernel_rows())
AS_PEOPLE_KEEP_IT = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": table_text(kernel_rows(), delimiter="\t"),
    "semicolons": table_text(kernel_rows(), delimiter=";"),
    "decimal commas": table_text(respelled(lambda cell: cell.replace(".", ",")), delimiter=";"),
    "decimal commas but for the start": table_text(
        respelled(lambda cell: cell if "\t" in cell else cell.replace(".", ",")), delimiter=";"
    ),
    "thousands": table_text(respelled(grouped)),
    "german thousands": table_text(
        respelled(lambda cell: grouped(cell).translate(str.maketrans(".,", ",."))), delimiter=";"
    ),
    "quoted numbers": table_text(kernel_rows(), quoting=csv.QUOTE_ALL),
    "padded numbers": table_text(respelled(lambda cell: f" {cell} ")),
    "upper-case header": table_text(with_header(str.upper)),
    "spaced header": table_text(with_header(lambda name: f" {name.replace('(us)', ' (µs)')} ")),
    "added columns": table_text(
        [
            [name, *row, last]
            for name, last, row in zip(["", 0, 1, 2], ["my_ratio", 1, "x", ""], kernel_rows(), strict=True)
        ]
    ),
    "title": 'Run of Monday,,\n"two\nlines"\n\n' + CLEAN,
    "sep line": "sep=,\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n" + "," * 16 + "\n"),
}


@pytest.mark.parametrize("way", AS_PEOPLE_KEEP_IT)
def test_a_saved_table_reads_as_the_clean_one(way, clean, tmp_path):
    path = write(tmp_path / "运行 [1] 'a*b'" / "renamed.txt", AS_PEOPLE_KEEP_IT[way])
    assert content_of(opened(path)) == content_of(clean)


def test_columns_can_be_in_any_order(clean, tmp_path):
    assert content_of(opened(write(tmp_path / "k.csv", [row[::-1] for row in kernel_rows()]))) == content_of(clean)


def test_faults_are_counted_and_the_rest_is_used(tmp_path):
    header, matmul, add, all_reduce = kernel_rows()

    def changed(row, place, cell):
        return [*row[:place], cell, *row[place + 1 :]]

    rows = [header, changed(matmul, MAC, "#DIV/0!"), changed(add, MAC, "inf"), add[:-1], [*add, 5], all_reduce]
    rows += [changed(add, DURATION, "soon"), changed(add, DURATION, -4), changed(add, START, "9" * 30)]
    profile = opened(
        write(tmp_path / "k.csv", table_text(rows).encode() + table_text([add]).encode().replace(b"A", b"\xff"))
    )
    assert rows_of(profile, "tasks", "dur_ns, bound") == [(1_250_500, None), (40_000, "mte"), (100_000, None)]
    assert [note.removeprefix("k.csv: ") for note in profile.notes] == [
        "ragged rows left out, with more or fewer cells than the header: 2.",
        "rows left out that are totals, or lack a name, a time or another needed value: 3.",
        "garbage cells ignored where a number belongs: 2.",
        "rows left out because they are not UTF-8 text or are too long: 1.",
    ]


def test_a_late_line_break_in_a_large_ragged_table_is_survived(tmp_path):
    sound = f"{'A' * 4000},{at(0)},1\n" * 5000
    content = f'Name,Start Time(us),Duration(us)\nragged\n{sound}"two\nlines",{at(0)},1\n{sound}'
    profile = open_profile(write(tmp_path / "k.csv", content), Options(cache=False, threads=2))
    assert profile.devices[0].compute_tasks == 10_001
    assert profile.notes == ["k.csv: ragged rows left out, with more or fewer cells than the header: 1."]


def test_late_cells_whose_lines_look_like_rows_stay_cells(tmp_path):
    name = f"Add,{at(0)},1\n" * 150
    rows = [PLAIN_HEADER, *[["A" * 4000, at(0.5), 1]] * 100, *[[f"{name}end", at(0.5), 1]] * 4700]
    profile = open_profile(write(tmp_path / "k.csv", rows), Options(cache=False, threads=2))
    assert (profile.devices[0].compute_tasks, profile.notes) == (4800, [])


@pytest.mark.parametrize(
    ("column", "padded"), [("Name", " {}"), ("Type", "{} "), ("Accelerator Core", " {}"), ("Input Shapes", "{} ")]
)
def test_one_late_cell_with_a_stray_space_reads_as_the_others(column, padded, tmp_path):
    header, matmul, *_ = kernel_rows()
    last = [padded.format(cell) if name == column else cell for name, cell in zip(header, matmul, strict=True)]
    profile = opened(write(tmp_path / "k.csv", [header, *[matmul] * 60, last]))
    assert rows_of(profile, "tasks", "count(*)", "GROUP BY name, op_type, unit, input_shapes") == [(61,)]


def test_a_very_long_row_of_a_narrow_table_is_kept(tmp_path):
    rows = [PLAIN_HEADER, *(["Add", at(n + 0.5), 1] for n in range(3000)), ["A" * 900_000, at(4000), 1]]
    profile = opened(write(tmp_path / "k.csv", rows))
    assert (profile.devices[0].compute_tasks, profile.notes) == (3001, [])


@pytest.mark.parametrize("seed", range(8))
def test_starts_are_exact_however_far_from_the_first(seed, tmp_path):
    pick = random.Random(seed)
    first_us = pick.choice([7, 10**12 + 7, 10**15 + 7, EPOCH_NS // 1000 + 7, 39 * 10**14 + 7])
    reach_us = pick.choice([1000, 5 * 10**11, 10**13])
    lowest_us = 10**15 if first_us > 10**15 else 0
    wholes = [first_us, *(max(first_us + pick.randint(-reach_us, reach_us), lowest_us) for _ in range(20))]
    starts = [f"{whole}{pick.choice(['', '.5', '.25', '.001', '.9995', '.0004999'])}" for whole in wholes]
    profile = opened(write(tmp_path / "k.csv", [PLAIN_HEADER, *(["Add", start, 1] for start in starts)]))
    expected = sorted(int((Decimal(start) * 1000).to_integral_value(ROUND_HALF_UP)) for start in starts)
    assert [start for (start,) in rows_of(profile, "tasks", "start_ns", "ORDER BY 1")] == expected


@pytest.mark.parametrize(
    ("start", "separator"),
    [("1.73641E+15", ","), ("1,73641E+15", ";"), ("1736410000000000", ","), ("1,736,410,000,000,000.00", ",")],
)
def test_rounded_starts_leave_the_operator_totals(start, separator, tmp_path):
    rows = respelled(lambda cell: start if "\t" in cell else cell.replace(".", ",") if separator == ";" else cell)
    profile = opened(write(tmp_path / "k.csv", table_text(rows, delimiter=separator)))
    assert profile.devices[0].time is None
    assert rows_of(profile, "op_totals", "op_type, calls, total_ns", "ORDER BY 3 DESC")[0] == ("MatMulV2", 1, 1_250_500)
    assert f"a spreadsheet rounded the start times (such as {start})" in profile.notes[0]


@pytest.mark.parametrize("decimals", ["", ".000"])
def test_starts_cut_to_fifteen_digits_are_used_with_a_note(decimals, tmp_path):
    rows = [PLAIN_HEADER, *(["Add", at(70 * n)[:-4] + decimals, 3.5] for n in range(9))]
    profile = opened(write(tmp_path / "k.csv", rows))
    assert profile.devices[0].compute_tasks == 9
    assert "rounded to 10 µs" in profile.notes[0]


@pytest.mark.parametrize("start", ["", 0, "1.73641E+15", "5.20923E+15"])
def test_a_row_of_sums_or_means_is_no_task(start, tmp_path):
    rows = [PLAIN_HEADER, ["Add", at(0), 2], ["Mul", at(5), 4], ["all", start, 6]]
    profile = opened(write(tmp_path / "k.csv", rows))
    assert (profile.devices[0].time.window_ns, len(profile.notes)) == (9000, 1)


@pytest.mark.parametrize("label", ["Total", "合计"])
def test_a_row_of_totals_is_no_operator(label, tmp_path):
    rows = [["OP Type", "Count", "Total Time(us)"], ["Mean", 2, 5], [label, 2, 5]]
    profile = opened(write(tmp_path / "k.csv", rows))
    assert (rows_of(profile, "op_totals", "op_type"), len(profile.notes)) == ([("Mean",)], 1)


def test_a_filtered_table_gets_a_note_and_a_sorted_one_none(tmp_path):
    rows = [["Add", at(11 * n), 8, 3] for n in range(9)]
    header = [*PLAIN_HEADER, "Wait Time(us)"]
    assert opened(write(tmp_path / "sorted.csv", [header, *rows[::-1]])).notes == []
    assert "leave 66% of the time unexplained" in opened(write(tmp_path / "k.csv", [header, *rows[::4]])).notes[0]


def test_durations_that_could_be_thousands_are_decimals_with_a_note(tmp_path):
    profile = opened(write(tmp_path / "k.csv", [PLAIN_HEADER, ["Add", at(0), "1,250"], ["Add", at(9), "12,500"]]))
    assert profile.devices[0].time.compute_ns == 13_750
    assert profile.notes == ["k.csv: 1,250 in Duration(us) was read as a decimal, not as thousands."]


@pytest.mark.parametrize("kernel", ["AivKernel", "allgatherAicpuKernel"])
def test_a_kernel_that_repeats_its_communication_op_is_counted_once(tmp_path, kernel):
    rows = [[kernel, at(0), 5], ["hcom_allGather__1_0_1", at(0.02), 5], ["Add", at(6), 1], [kernel, at(9), 2]]
    profile = opened(write(tmp_path / "k.csv", [PLAIN_HEADER, *rows]))
    assert rows_of(profile, "collectives", "task_id, dur_ns", "ORDER BY 1") == [(0, 5000), (2, 2000)]
    assert profile.devices[0].communication_tasks == 2
    assert profile.notes == ["AivKernel or AicpuKernel tasks that repeat a communication op, left out: 1."]


def test_tasks_keep_their_order_when_repeated_ops_are_left_out(tmp_path):
    names = ["Add", "hcom_allGather__1_0_1", "AivKernel"]
    rows = [[name, at(10 * n + 2 * (name != "Add") + 0.5), 1, 0] for n in range(50_000) for name in names]
    path = write(tmp_path / "k.csv", [[*PLAIN_HEADER, "Wait Time(us)"], *rows])
    starts = rows_of(open_profile(path, Options(cache=False, threads=4)), "tasks", "start_ns", "ORDER BY task_id")
    assert len(starts) == 100_000
    assert starts == sorted(starts)


def without(column):
    return [[cell for name, cell in zip(KERNEL_HEADER, row, strict=True) if name != column] for row in kernel_rows()]


def test_a_table_without_starts_gives_totals(tmp_path):
    profile = opened(write(tmp_path / "k.csv", without("Start Time(us)")))
    assert len(rows_of(profile, "op_totals")) == 3
    assert profile.notes == ["k.csv has no Start Time(us) column, so it gives only operator totals."]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (without("Duration(us)"), r"its header has no column Duration\(us\) or Task Duration\(us\)\.$"),
        (CLEAN.encode("utf-16"), "not UTF-8 text.* save a spreadsheet as CSV in UTF-8"),
        ("rank,device,task_id,name,op_type,block_dim,input_shapes,op_state,output_shapes", "not one of tasks"),
        ([KERNEL_HEADER], "no kernel or operator was recorded"),
        ([["Name", "Start Time", "Duration"], ["lunch", "12:00", "1h"]], "no profile here"),
        (gzip.compress(CLEAN.encode() + bytes(range(48, 120)) * 9000)[:-40], "k.csv"),
    ],
)
def test_a_useless_table_gets_one_message(content, message, tmp_path):
    with pytest.raises(ProfileError, match=message):
        opened(write(tmp_path / "k.csv", content))


def test_level_0_derives_types_and_knows_no_block_dim_or_core_time(tmp_path):
    names = {
        MATMUL: "MatMulV2",
        "trans_TransData_20": "TransData",
        "Conv2D17": "Conv2D",
        "Conv2DBackpropFilter10_MemSet": "MemSet",
        "MaxPoolWithArgmaxV13": "MaxPoolWithArgmaxV1",
        "Default/net/ReLUV2-op8": "ReLUV2",
        "add_kernel": "add_kernel",
        "hcom_allReduce__868_0_1": "hcom_allReduce_",
    }
    header = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)", "Block Num"]
    header += ["aiv_vec_time(us)", "aiv_vec_ratio"]
    rows = [[name, "N/A", "N/A", at(n), 0.5, 0, 0.0, 0.6] for n, name in enumerate(["N/A", *names])]
    profile = opened(write(tmp_path / "op_summary.csv", [header, *rows]))
    assert dict(rows_of(profile, "tasks", "name, op_type")) == names
    assert rows_of(profile, "tasks", "count(block_dim), count_if(kind = 'communication'), min(scope)") == [
        (0, 1, "Default/net")
    ]
    assert rows_of(profile, "counters", "DISTINCT aiv_vec_time_us, aiv_vec_ratio") == [(None, 0.6)]
    assert profile.notes == ["op_summary.csv: rows left out that have no name and no type, and may be housekeeping: 1."]


@pytest.mark.parametrize(
    ("first", "second", "first_ns"),
    [
        (56635946293830, 56635946393830, 56635946293830),
        (1699529623106750001, 1699529623106850001, 1699529623106750001),
        ("1043640017380.831", "1043640917380.831", 1043640017380831),
        (1699529623106750, 1699529623106851, 1699529623106750000),
    ],
)
def test_a_start_with_no_unit_is_in_the_one_that_fits(first, second, first_ns, tmp_path):
    rows = [["Op Name", "Task Start Time", "Task Duration(us)"], ["Add", first, 80], ["Add", second, 80]]
    assert rows_of(opened(write(tmp_path / "op_summary_0_1.csv", rows)), "tasks", "min(start_ns)") == [(first_ns,)]


def test_every_counter_group_is_kept_and_nothing_else(tmp_path):
    counters = {
        "mac_exe_ratio": "mac_exe_ratio",
        "memory_bound": "memory_bound",
        "aic_cube_fops": "aic_cube_fops",
        "aiv_vec_fp16_ratio": "aiv_vec_fp16_ratio",
        "aic_l0c_read_bw_cube(GB/s)": "aic_l0c_read_bw_cube_gb_s",
        "main_mem_write_bw(GB/s)": "main_mem_write_bw_gb_s",
        "aiv_ub_read_bw_scalar(GB/s)": "aiv_ub_read_bw_scalar_gb_s",
        "vec_bankgroup_cflt_ratio": "vec_bankgroup_cflt_ratio",
        "aic_r0_read_cache_miss_allocate": "aic_r0_read_cache_miss_allocate",
        "aic_GM_to_L1_datas(KB)": "aic_gm_to_l1_datas_kb",
        "aiv_read_main_memory_datas(KB)": "aiv_read_main_memory_datas_kb",
    }
    header = ["Name", "Start Time(us)", "Duration(us)", *counters, "End Time(us)", "Total Time(us)", "speed-up ratio"]
    profile = opened(write(tmp_path / "k.csv", [header, ["Add", at(0), 1, *[0.5] * (len(header) - 3)]]))
    assert profile.entries[0].summary.counters == tuple(counters.values())


@pytest.mark.parametrize("with_types", [True, False], ids=["level 1", "level 0"])
def test_the_expert_exchange_is_communication_and_fused_kernels_are_not(tmp_path, with_types):
    kernels = [
        ("MoeDistributeDispatchV2", "MoeDistributeDispatchV2", "communication"),
        ("aclnnMoeDistributeCombineV4_CastAiCore_Cast", "Cast", "compute"),
        ("aclnnMoeDistributeCombineV4_MoeDistributeCombineV2_MoeDistributeCombineV2", "MoeDistributeCombineV2",
         "communication"),
        ("DispatchFFNCombine", "DispatchFFNCombine", "compute"),
        ("aclnnMatmulAllReduce_MatmulAllReduce_MatmulAllReduce", "MatmulAllReduce", "compute"),
        ("batch_getAicpuKernel", "batch_getAicpuKernel", "compute"),
    ]  # fmt: skip
    rows = [[name, at(10 * n), 10, op_type if with_types else "N/A"] for n, (name, op_type, _) in enumerate(kernels)]
    profile = opened(write(tmp_path / "k.csv", [[*PLAIN_HEADER, "Type"], *rows]))
    assert rows_of(profile, "tasks", "name, op_type, kind", "ORDER BY start_ns") == kernels
    assert rows_of(profile, "collectives", "op, task_id", "ORDER BY 2") == [("all_to_all", 0), ("all_to_all", 2)]
    assert profile.devices[0].time.exposed_communication_ns == 20_000


def test_the_expert_exchange_is_communication_in_the_vendors_totals(tmp_path):
    rows = [["MoeDistributeDispatchV2", "MIX_AIV", 2, 30], ["batch_getAicpuKernel", "AI_CPU", 1, 5]]
    profile = opened(write(tmp_path / "s.csv", [["OP Type", "Core Type", "Count", "Total Time(us)"], *rows]))
    assert rows_of(profile, "op_totals", "kind, calls", "ORDER BY 1") == [("communication", 2), ("compute", 1)]


def test_a_helper_kernel_of_type_0_gets_the_type_in_its_name(tmp_path):
    profile = opened(write(tmp_path / "k.csv", [[*PLAIN_HEADER, "Type"], ["NonZero_MemSet", at(0), 1, "0"]]))
    assert rows_of(profile, "tasks", "op_type") == [("MemSet",)]


@pytest.mark.parametrize(
    ("core_time_us", "cycles", "is_garbage"),
    [(2490, 82_000_000, False), (8750, 288_750_000, True), (0, 4_000_000_000, True)],
    ids=["twice the duration", "seven times", "level 0"],
)
def test_garbage_counters_give_no_bound_and_no_chip(tmp_path, core_time_us, cycles, is_garbage):
    header, matmul, *_ = kernel_rows()
    matmul[header.index("aicore_time(us)") : header.index("aic_mac_ratio")] = core_time_us, cycles
    profile = opened(write(tmp_path / "k.csv", [header, matmul]))
    assert rows_of(profile, "tasks", "bound") == [(None if is_garbage else "cube",)]
    assert rows_of(profile, "counters", "task_id") == ([] if is_garbage else [(0,)])
    assert (profile.devices[0].chip.mhz is None) == is_garbage == any("garbage" in note for note in profile.notes)


def test_a_mangled_kernel_is_demangled(tmp_path):
    rows = [["Add", at(0), 1], ["_Z4mmadILj256EEvPh", at(2), 1], ["_Z4mmadILj256EEvPh_mix_aic", at(4), 1]]
    assert rows_of(opened(write(tmp_path / "k.csv", [PLAIN_HEADER, *rows])), "tasks", "name, op_type") == [
        ("Add", "Add"),
        ("void mmad<256u>(unsigned char*)", "mmad"),
        ("_Z4mmadILj256EEvPh_mix_aic", "mmad"),
    ]


def nameless(*rows):
    header = ["Op Name", "OP Type", "Task Type", "Task Start Time(us)", "Task Duration(us)"]
    return [header, *([*row, at(10 * place), 10] for place, row in enumerate(rows))]


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("row", "names", "note", "lost"),
    [
        (["", "Add", "AI_CORE"], ["mm", "Add"], "tasks with no name, which go by their operator type: 1.", False),
        (["", "N/A", "AI_CORE"], ["mm"], "left out that have no name and no operator type: 1.", True),
        (["", "N/A", "N/A"], ["mm"], "left out that have no name and no type", False),
        (["N/A", "N/A", "PLACE_HOLDER_SQE"], ["mm"], "housekeeping rows left out", False),
        (["EVENT_WAIT", "N/A", "EVENT_WAIT"], ["mm"], "housekeeping rows left out", False),
    ],
)
def test_a_row_with_no_name_is_counted_once(tmp_path, row, names, note, lost, ragged):
    rows = [*nameless(["mm", "MatMul", "AI_CORE"], row), *[["cut", "short"]] * ragged]
    profile = opened(write(tmp_path / "op_summary.csv", rows))
    assert [name for (name,) in rows_of(profile, "tasks", "name")] == names
    [told] = [one for one in profile.notes if note in one]
    assert told.endswith(": 1.") and profile.select().facts.incomplete == (lost or ragged)


def test_a_table_with_no_names_at_all_says_so(tmp_path):
    with pytest.raises(ProfileError, match="no name and no operator type: 2"):
        opened(write(tmp_path / "op_summary.csv", nameless(*[["", "", "AI_CORE"]] * 2)))


def test_task_times_count_nameless_kernels_and_not_housekeeping(tmp_path):
    header = ["kernel_name", "kernel_type", "task_time(us)", "task_start(us)"]
    rows = [["mm", "KERNEL_AICORE"], ["", "KERNEL_AIVEC"], ["N/A", "KERNEL_AICPU"], ["N/A", "EVENT_WAIT"]]
    profile = opened(write(tmp_path / "task_time.csv", [header, *([*r, 5, at(9 * n)] for n, r in enumerate(rows))]))
    assert "task_time.csv: AI Core tasks left out that have no name: 1." in profile.notes

"""Every layout of `msprof op` and its simulator gives the same launches, and damage is never silent."""

import random
import re
import struct

import pytest

from opscope_engine import ProfileError, build_report, find_runs, open_profile
from opscope_engine.analysis.kernel.launches import launches_of
from opscope_engine.analysis.kernel.study import study_of
from opscope_engine.platforms.counters.meanings import describe_counter
from tests.support import msprof_op as op
from tests.support.ascend import opened, rows_of
from tests.support.readers import damaged

SUFFIX = "_20250101120000123"
CORES = {"core0.veccore0": 3, "core1.veccore0": 2}


def report_of(path):
    with opened(path) as profile:
        return build_report(profile.select_all()).as_json()


def test_one_launch_has_counters_by_core_and_a_chip(tmp_path):
    profile = opened(op.write_launch(tmp_path, [1.25], {"vec": 0.5}, name="top_k_0", duration_us=1.5, device=2))
    assert rows_of(profile, "op_totals", "device, op_type, unit, total_ns") == [(2, "top_k", "AI_VECTOR_CORE", 1500)]
    assert rows_of(profile, "devices", "chip, cube_cores, vector_cores, mhz") == [("Ascend910B3", 20, 40, 1800)]
    counters = rows_of(profile, "core_counters", "name, core, counter, value")
    assert {("top_k_0", "block 0 vector0", "aiv_vec_ratio", 0.5)} <= set(counters)
    assert len({counter for _, _, counter, _ in counters}) == len(counters), "each table repeats the times"


@pytest.mark.parametrize("run", ["OPPROF_20250101120000_ABC", "renamed"])
def test_launches_of_many_kernels_and_devices_are_one_run(tmp_path, run):
    for device, name, launch in [(0, "add", 0), (0, "add", 10), (0, "add", 2), (0, "mul", 0), (1, "add", 0)]:
        folder = tmp_path / run / f"device{device}" / name / str(launch)
        op.write_launch(folder, [10 + launch], name=name, device=device, suffix=SUFFIX)
    op.write(tmp_path / run / "device1" / "add" / "1" / f"OpBasicInfo{SUFFIX}.csv", op.FAILED_INFO)
    assert [found.path for found in find_runs(tmp_path)] == [tmp_path / run]
    report = report_of(tmp_path)
    assert [(k["device"], k["name"], k["launch"], k["duration_ns"]) for k in report["kernels"]] == [
        (0, "add", 0, 12_000),
        (0, "add", 2, 14_000),
        (0, "add", 10, 22_000),
        (0, "mul", 0, 12_000),
        (1, "add", 0, 12_000),
    ]
    assert report["notes"] == ["Launches that failed and recorded nothing, such as add/1: 1."]


def test_numbered_rounds_and_renamed_copies_are_runs_of_their_own(tmp_path):
    for number in "12":
        op.write_launch(tmp_path / "rounds" / number)
        op.write_launch(tmp_path / "flat", suffix=f"_v{number}")
    assert len(find_runs(tmp_path / "rounds")) == len(find_runs(tmp_path / "flat")) == 2


def test_a_failed_run_says_so_and_is_passed_over(tmp_path):
    op.write_launch(tmp_path / "OPPROF_20250101120000_A")
    failed = op.write(tmp_path / "OPPROF_20250101120500_B" / "OpBasicInfo.csv", op.FAILED_INFO).parent
    with pytest.raises(ProfileError, match="the run failed"):
        opened(failed)
    profile = opened(tmp_path)
    assert profile.run.name.endswith("_A") and "the run failed" in profile.unread[0]


def test_tables_from_a_spreadsheet_give_the_same_figures(tmp_path):
    clean = report_of(op.write_launch(tmp_path, [10.5, 20.25]))["kernels"]
    for table in tmp_path.glob("*.csv"):
        text = table.read_text().replace(",\n", "\r\n").replace(",", ";")
        table.write_bytes(b"\xef\xbb\xbf" + re.sub(r"(\d)\.(\d)", r"\1,\2", text).encode())
    assert report_of(tmp_path)["kernels"] == clean


def test_percentages_are_ratios_and_a_table_in_utf16_is_named_as_such(tmp_path):
    op.write(tmp_path / "Pipe.csv", "block_id,sub_block_id,aic_cube_ratio,usage_rate(%)\n0,cube0,13.29%,9.5%\n")
    (tmp_path / "Memory.csv").write_text("block_id,sub_block_id", "utf-16")
    profile = open_profile(tmp_path)
    assert [row["value"] for row in profile.sql("FROM core_counters ORDER BY counter")] == [0.1329, 9.5]
    assert [note[:33] for note in profile.notes] == ["Left out Memory.csv: it is UTF-16"]


def test_a_table_that_is_cut_or_empty_makes_the_run_incomplete(tmp_path):
    pipes = op.write_launch(tmp_path) / "PipeUtilization.csv"
    pipes.write_bytes(pipes.read_bytes()[:-20])
    (tmp_path / "Memory.csv").write_bytes(b"")
    report = report_of(tmp_path)
    assert sorted(note.partition(" ")[0] for note in report["notes"]) == ["Memory.csv", "PipeUtilization.csv:"]
    assert report["verdict"] == "inconclusive"


def test_a_chip_with_one_kind_of_core_names_no_blocks(tmp_path):
    op.write(tmp_path / "Pipe.csv", "aic_time(us),aic_total_cycles,aic_vec_time(us),\n10,9,8,\n30,9,12,\n")
    [kernel] = report_of(tmp_path)["kernels"]
    assert (kernel["cores"], kernel["side"], kernel["pipe"], kernel["ratio"]) == (2, "AI", "vec", 0.5)


def test_the_binary_alone_has_cores_pipes_paths_and_remarks(tmp_path):
    profile = opened(op.write(tmp_path / "anything", op.mix_binary()))
    study = study_of(profile.select(), 0)
    kernel, (cube, vector) = study.kernel, study.kernel.sides
    assert (kernel.name, kernel.dur_ns, kernel.chip.name) == ("fused_mix_aic", 50_000, "Ascend910B4")
    assert cube.ratios == {"cube": 0.1, "scalar": 0.25, "mte2": 0.75} and vector.ratios == {"vec": 0.4}
    moved = {path.label: flow.bytes for path, flow in study.traffic.flows.items()}
    assert moved == {"L2 to L1": 2048, "L2 to UB": 3072, "L2 to cores": 5120, "GM to L2": 1280, "L2 to GM": 0}
    assert study.traffic.read_hit_rate == 0.75
    assert [(stall.pipe, round(stall.share, 6)) for stall in study.stalls] == [("scalar", 0.2)]
    assert kernel.remarks == ("core0 vector0 took more time than other core.", "aicore compute usage lower than 20%")
    assert all(describe_counter(name).unit for (name,) in rows_of(profile, "core_counters", "counter"))


def test_a_length_beyond_the_file_is_never_read(tmp_path):
    huge = struct.pack("<QBBBB", 2**63, 9, 0, 0, 0)
    report = report_of(op.write(tmp_path / "visualize_data.bin", op.mix_binary() + huge + b'{"a": 1}'))
    assert report["kernels"][0]["pipe"] == "mte2" and "cut short or damaged" in report["notes"][0]


@pytest.mark.parametrize("seed", range(8))
def test_a_cut_or_foreign_binary_gets_one_message_or_an_answer_with_a_note(tmp_path, seed):
    chance, whole = random.Random(seed), op.mix_binary()
    cut = whole[: chance.randrange(len(whole))]
    kinds = [cut, chance.randbytes(500), cut + chance.randbytes(99), damaged(whole, chance), with_odd_values(chance)]
    path = op.write(tmp_path / "visualize_data.bin", kinds[kind := min(seed % 6, 4)])
    try:
        report = report_of(path)
    except ProfileError as error:
        assert str(error).startswith(str(path)) and "\n" not in str(error)
    else:
        assert report["kernels"] and (report["notes"] or kind > 2)


def with_odd_values(chance):
    """Whole records of valid JSON, in which some values are of the wrong kind or size."""
    odd = ["null", "[]", "{}", "[[]]", "-1", "0", "1e400", "9" * 30, '"\\ud800"', '"NaN"', "true"]
    whole, at, records = op.mix_binary(), 0, []
    while at < len(whole):
        length, kind, padding = struct.unpack_from("<QBB", whole, at)
        text = whole[at + 12 : at + 12 + length - padding].decode()
        text = re.sub(r'(?<=[ \[])("[^"]*"|[\d.]+)(?=[,\]}])', lambda m: chance.choice([m[0]] * 60 + odd), text)
        records.append(op.record(kind, text))
        at += 12 + length
    return b"".join(records)


def simulations(root):
    calls = {core: list(op.tile_loop(tiles)) for core, tiles in CORES.items()}
    merged = op.merged_trace(calls)
    yield op.write_simulation(root / "per-core", CORES)
    yield op.write(root / "merged" / "simulator" / "trace.json", merged).parent
    yield op.write(root / "binary" / "visualize_data.bin", op.record(2, merged))
    op.write(root / "all" / "simulator" / "trace.json", merged)
    op.write(root / "all" / "simulator" / "visualize_data.bin", op.record(2, merged))
    yield op.write_simulation(root / "all", CORES)


def test_every_form_of_a_simulation_has_the_same_instructions_once(tmp_path):
    for path in simulations(tmp_path):
        [kernel] = (report := report_of(path))["kernels"]
        first = kernel["simulated_cores"][0]
        assert (kernel["duration_ns"], kernel["cores"], kernel["pipe"], kernel["ratio"]) == (300, 2, "mte2", 0.6), path
        assert (first["instructions"], first["wait_ns"]) == (18, {"vec": 165}), path
        assert first["busy_ns"] == {"mte2": 180, "scalar": 30, "vec": 90} and not report["notes"]


def test_source_lines_are_the_kernels_own_and_not_the_toolkits(tmp_path):
    profile = opened(op.write_simulation(tmp_path, {"core0.veccore0": 2}))
    lines = rows_of(profile, "source_lines", "source, calls, dur_ns")
    assert lines == [("/src/add.cpp:2", 6, 200), ("/src/add.cpp:3", 4, 112), ("/src/add.cpp:4", 2, 60)]


def test_the_older_dialect_counts_cycles(tmp_path):
    report = report_of(op.write(tmp_path / "dump2trace_core0.json", op.cycles_trace(op.tile_loop(3))))
    [kernel] = report["kernels"]
    assert (kernel["source"], kernel["duration_ns"], kernel["ratio"]) == ("cycles", 300, 0.6)
    assert kernel["simulated_cores"][0]["top_instruction"]["cycles"] == 165 and "cycles" in report["notes"][0]


def test_tables_of_many_simulated_launches_with_no_trace(tmp_path):
    for launch, address in enumerate(["0x1010", "4112"]):
        core = tmp_path / "OPPROF_1" / "add" / str(launch) / "simulator" / "core0.veccore0"
        rows = f'instr,addr,pipe,call_count,cycles,running_time(us),detail\nVADD,{address},VECTOR,4,90,0.05,"a,b"\n'
        op.write(core / f"core0.veccore0_instr_exe{SUFFIX}.csv", rows)
        op.write(core / f"core0.veccore0_code_exe{SUFFIX}.csv", "code,call_count,cycles\n/src/add.cpp:4,4,90\n")
    profile = opened(tmp_path)
    assert rows_of(profile, "instruction_totals", "address, cycles, detail") == [(0x1010, 90, "a,b")] * 2
    assert rows_of(profile, "source_lines", "kernel_id, cycles") == [(0, 90), (1, 90)]
    assert [(k.name, k.dur_ns, k.time_ns, k.bound) for k in launches_of(profile.select())] == [
        ("add", None, 50, None)
    ] * 2


def test_the_binary_has_instructions_and_the_text_of_source_lines(tmp_path):
    counts = {"Cycles": [70, 0], "Instructions Executed": [7, 0]}
    instruction = {
        "Address": "0x1014",
        "Source": "VADD XD:X4",
        "Pipe": "VECTOR",
        "AscendC Inner Code": "/src/add.cpp:2",
    }
    records = [
        op.record(1, "void f() {\n  Add(z, x, y);\n}", "/src/add.cpp"),
        op.record(3, {"Cores": list(CORES), "Files": [{"Source": "/src/add.cpp", "Lines": [{"Line": 2} | counts]}]}),
        op.record(4, {"Cores": list(CORES), "Instructions": [instruction | counts]}),
    ]
    profile = opened(op.write(tmp_path / "visualize_data.bin", b"".join(records)))
    assert rows_of(profile, "source_lines", "core, cycles, text") == [("core0.veccore0", 70, "Add(z, x, y);")]
    assert rows_of(profile, "instruction_totals", "name, calls, source") == [("VADD", 7, "/src/add.cpp:2")]

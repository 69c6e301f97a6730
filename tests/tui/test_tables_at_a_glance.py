"""What the tables, the plot and a task's page say to someone who has not seen them before."""

from opscope_engine.analysis.communication import collective_table
from opscope_engine.analysis.operators import launches, operators
from opscope_engine.analysis.roofline.points import roofline
from opscope_engine.analysis.task import task_detail
from opscope_engine.core.units import Unit
from opscope_engine.domain.activity import busy_fractions
from opscope_engine.domain.summary import Chip
from opscope_engine.store.table import Column, list_table
from opscope_tui.present.communication import group_cell
from opscope_tui.present.roofline import plot_lines
from opscope_tui.present.task import task_lines
from opscope_tui.present.text import Room
from tests.support.chrome import kernel, launch, span, write_trace
from tests.support.driving import driving
from tests.support.staged import staged_profile, task

CASTS = [task("CastA", 0, 1000), task("CastA", 2000, 1000), task("CastB", 4000, 2000), task("Mul", 7000, 6000)]


def sums(table):
    return {column.key: total for column, total in table.subtotal().items()}


def test_a_subtotal_is_of_the_matching_rows_and_leaves_out_means():
    table = operators(staged_profile(CASTS).select())
    assert sums(table.filtered("cast")) == {"count": 3, "total_ns": 4000, "share": 0.4}
    assert sums(table.filtered("absent")) == {}
    columns = Column("name", "Name"), Column("count", "Count", Unit.COUNT, adds_up=True)
    listed = list_table(
        columns, [{"name": name, "count": n} for name, n in [("ab", 1), ("b", 2), ("bc", None), ("d", 8)]]
    )
    assert sums(listed.filtered("b")) == {"count": 3}
    assert sums(listed.filtered("c")) == {}


async def test_a_filter_shows_its_subtotal_until_it_is_cleared():
    async with driving(staged_profile(CASTS)) as app:
        assert "2 rows left · Count 3 · Total 4.000 µs · Share 40.0%" in await app.type("2/cast\r")
        assert "rows left" not in await app.press("escape")


async def test_copying_says_only_what_was_tried(monkeypatch):
    monkeypatch.setenv("TMUX", "a session")
    async with driving(staged_profile(CASTS)) as app:
        await app.press("2", "y")
        [said] = (notice.message for notice in app.app._notifications)
        assert said.startswith(f"Asked the terminal to copy {len(app.app.clipboard)} characters (OSC 52). tmux needs")


def test_the_first_screen_has_a_lane_for_copies_only_where_they_take_much_time():
    def lanes(copy_ns):
        selection = staged_profile([*CASTS, task("Memcpy", 13_000, copy_ns, "copy"), task("Add", 20_000, 1)]).select()
        return list(busy_fractions(selection.activity, selection.window, 10))

    assert lanes(5000) == ["compute", "copy", "idle"]
    assert lanes(500) == ["compute", "idle"]


def test_only_time_spent_waiting_for_peers_is_called_wait():
    selection = staged_profile([*CASTS, task("hcom_allReduce_", 20_000, 10, "communication")]).select()
    tables = operators(selection), launches(selection), collective_table(selection)
    titles = [column.title for table in tables for column in table.columns if column.key == "wait_ns"]
    assert titles == ["Gaps before", "Gap before", "Wait"]


def test_a_group_goes_by_its_role_and_by_the_end_of_its_id_where_that_is_needed():
    groups = ["dp 5862276114690318097", "pp 3985310405473756128", "pp 3985310405473756999", "3985310379703952346", "0"]
    table = list_table([Column("group_name", "Group")], [{"group_name": group} for group in groups])
    drawn = [group_cell(table)["group_name"].draw(row, 20).plain for row in table]
    assert drawn == ["dp", "pp …128", "pp …999", "…346", "0"]


def test_a_task_lists_only_the_inputs_that_are_tensors():
    tensors = {"input_shapes": "4,8;;;;", "input_dtypes": "c10::Half;;Scalar;float;ScalarList", "output_shapes": ";"}
    selection = staged_profile([task("Add", 0, 10, **tensors)]).select()
    text = "\n".join(text.plain for text in task_lines(task_detail(selection, selection.first_id), 80))
    assert "[4,8] Half; [] float\n" in text
    assert "Outputs" not in text


def test_a_tiny_operator_does_not_stretch_the_roofline():
    def add(start_ns, dur_ns, shape):
        tensors = {"input_shapes": f"{shape};{shape}", "input_dtypes": "FLOAT16;FLOAT16", "output_dtypes": "FLOAT16"}
        return task("Add", start_ns, dur_ns, unit="AI_CORE", output_shapes=shape, **tensors)

    kernels = [add(0, 100_000, "4096,4096"), add(200_000, 5000, "46")]
    found = roofline(staged_profile(kernels, chip=Chip("Ascend910B", 20, 40, 1650)).select())
    large, tiny = ([text.plain for text in plot_lines(found, row, Room(78, 12))] for row in found.operators)
    assert [text[:7] for text in large[:-1]] == [text[:7] for text in tiny[:-1]]
    assert "e-0" not in "".join(tiny[:-1])
    assert tiny[-1].startswith("◆ Off the scale")
    assert "◆" in tiny[-3]


async def test_a_gpu_names_the_launching_operator_and_estimates_the_bound(tmp_path):
    shapes = {"Input Dims": [[4096, 4096], [4096, 4096]], "Input type": ["c10::Half", "c10::Half"]}
    events = []
    for key, (operator, dur_us) in enumerate([("aten::bmm", 100), ("aten::bmm", 100), ("aten::mm", 900)], 1):
        events += [span(operator, 10 * key, 5, **shapes), launch(10 * key + 1, key)]
        events.append(kernel("sm80_xmma_gemm_f16f16_f16f32_f32_tn_n_tilesize128x128x32", 1000 * key, dur_us, key))
    chip = {"id": 0, "name": "NVIDIA A100-SXM4-80GB", "numSms": 108}
    async with driving(write_trace(tmp_path / "t.json", events, deviceProperties=[chip])) as app:
        header, row = (await app.press("2")).splitlines()[3:5]
        assert header.split()[4:8] == ["Launched", "by", "Est.", "bound"]
        assert row.split()[-2:] == ["aten::mm", "compute"]
        assert "[Roofline]" in await app.press("3")

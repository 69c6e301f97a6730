"""The Steps and Mem tabs, modules and the host views, by keys."""

import json

from opscope_engine.output.report import find_causes
from opscope_tui.present.document import document_markdown
from opscope_tui.present.launch import launch_detail
from opscope_tui.present.report import cause_blocks
from opscope_tui.present.text import Room
from tests.support.driving import driving
from tests.support.staged import staged_profile, task
from tests.support.training import training_profile


async def test_from_the_largest_gap_to_the_host_and_the_next_task():
    async with driving(training_profile()) as app:
        assert "Idle 183 ns (58.5%) in 2 gaps" in await app.press("5", "v")
        assert app.row["cause"] == "data loading"
        screen = await app.press("enter")
        assert "170 ns  enumerate(DataLoader)#next" in screen
        assert "The next task: fill" in screen
        await app.press("escape", "b", "j", "enter")
        assert (app.row["cause"], app.row["dur_ns"]) == ("unknown", 3)


async def test_the_module_tree_ends_in_operators():
    async with driving(training_profile()) as app:
        assert "no launch record" in await app.press("2", "v")
        await app.press("enter", "enter")
        assert app.row["op_type"] == "gemm_grad"
        assert "Net_0/Linear_0" in await app.press("escape", "escape", "b")


async def test_a_host_operator_opens_what_it_launched_and_a_call_its_site():
    async with driving(training_profile()) as app:
        await app.press("2", "v", "v", "slash", *"relu", "enter", "enter")
        assert app.row["op_type"] == "relu"
        assert "model.py(7): forward" in await app.press("v", "enter", "enter")


async def test_a_step_opens_against_the_typical_one(demo):
    async with driving(demo) as app:
        assert "typical: step" in await app.press("5")
        assert "step 1 against" in await app.press("enter")
        assert " in step 1" in await app.press("slash", *"collective", "enter", "enter")


async def test_communication_regroups_and_opens_a_task(demo):
    async with driving(demo) as app:
        screen = await app.press("5", "v", "v")
        assert all(word in screen for word in ("Collectives", "Exposed", "Hidden", "GB/s"))
        assert "by type" in await app.press("b")
        await app.press("enter")
        assert app.row["name"] in await app.press("enter")


async def test_memory_goes_through_its_tables(demo):
    async with driving(demo) as app:
        screen = await app.press("8")
        assert all(word in screen for word in ("GiB allocated", "▲", "Live at peak"))
        assert "Made at" in await app.press("j", "enter")
        assert "Never freed" in await app.press("escape", "b")
        assert "Growth" in await app.press("b")
        assert "Peak reserved" in await app.press("b")


async def test_what_was_not_captured_says_how_to_capture_it():
    async with driving(staged_profile([task("a", 0, 5), task("b", 10, 5)])) as app:
        assert "schedule=" in await app.press("5")
        assert "every cause is unknown" in await app.press("v")
        assert "No communication was recorded" in await app.press("v")
        assert "profile_memory=True" in await app.press("8")
        assert "No launching operators were recorded" in await app.press("2", "v")


def test_a_backward_launch_in_full_and_in_one_line():
    draw = launch_detail(training_profile().select(), 2)
    assert [text.plain for text in draw(Room(80, 20))] == [
        "Launched by   aten::mm",
        "Python        none: the autograd thread has no Python frames",
        "Operators     MmBackward0 › aten::mm",
        "Runtime call  cudaLaunchKernel",
        "Delay         77 ns from launch to start",
        "Forward       aten::mm",
        "  Python      model.py(7): forward",
        "  Module      Net_0 › Linear_0",
        "  Operators   aten::linear › aten::mm",
    ]
    [brief] = draw(Room(80, 5))
    assert brief.plain == "Launched by   aten::mm · backward of aten::mm · model.py(7): forward · Linear_0"


def test_the_report_gives_what_is_known_and_null_for_the_rest():
    causes = find_causes(training_profile().select(), "gemm")
    found = json.loads(json.dumps(causes.as_json()))
    assert found["gaps"]["causes"][0] | {"share": 0} == {
        "cause": "data loading",
        "gaps": 1,
        "idle_ns": 180,
        "share": 0,
        "longest_ns": 180,
    }
    assert found["top_launch"]["python_line"] == "model.py(7): forward"
    assert (found["memory"], found["communication"]) == (None, None)
    headings = [text for text in document_markdown(cause_blocks(causes)).splitlines() if text.startswith("#")]
    assert headings == ["## Gaps", "## What launched gemm"]

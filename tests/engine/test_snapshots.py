import gzip
import pickle
import random

import pytest

from opscope_engine import ProfileError, advise, build_report, compare_snapshots, open_profile, out_of_memory
from opscope_engine.analysis.snapshot.history import history
from opscope_engine.analysis.snapshot.holders import BEFORE_RECORDING, by_site, stack_level
from opscope_engine.analysis.snapshot.segments import layout, segment_blocks
from tests.support.chrome import memory_event, opened, training_step, write_trace
from tests.support.snapshots import MIB, Allocator, fragmented, frames, saved, training


@pytest.fixture
def snapshot(tmp_path):
    return lambda data, name="a.pickle": open_profile(saved(tmp_path / name, data)).select()


def sizes(table):
    return {row["frame"]: row["bytes"] // MIB for row in table}


@pytest.mark.parametrize(("seed", "last"), [(1, None), (2, 70), (3, 151)])
def test_every_entry_has_the_totals_and_holes_that_the_allocator_had(snapshot, seed, last):
    chance, memory, states = random.Random(seed), Allocator(), {}
    for _ in range(200):
        if memory.live and chance.random() < 0.45:
            memory.free(chance.choice(list(memory.live)))
        elif chance.random() < 0.1:
            memory.empty_cache()
        else:
            memory.alloc(512 * chance.randint(1, 40), segment_bytes=512 * 32)
        allocated, largest = sum(size for size, _ in memory.live.values()), max([0, *dict(memory.holes()).values()])
        states[len(memory.trace) - 1] = allocated, sum(memory.segments.values()), largest
    selection = snapshot(memory.snapshot(last))
    past = history(selection)
    dropped = len(memory.trace) - past.entries
    kept = {entry - dropped: state for entry, state in states.items() if entry >= dropped}
    assert {e: (past.allocated_bytes(e), past.reserved_bytes(e)) for e in kept} == {e: s[:2] for e, s in kept.items()}
    for entry in chance.sample(list(kept), 6):
        assert layout(selection, entry).largest_free_block_bytes == kept[entry][2]
    assert not selection.profile.notes


def test_the_tree_opens_where_stacks_differ(snapshot):
    selection = snapshot(training())
    peak = history(selection).peak_entry
    root = stack_level(selection, peak)
    assert sizes(root) == {"train.py(1): main": 100, "train.py(2): main": 31}
    step = stack_level(selection, peak, root.page(1, 2)[0]["held"])
    assert sizes(step) == {"train.py(20): step": 30, "train.py(10): step": 1}
    model = stack_level(selection, peak, step.page(0, 1)[0]["held"])
    assert sizes(model) == {"model.py(7): mlp": 20, "model.py(3): attention": 10}


def test_a_block_older_than_the_trace_keeps_the_stack_of_the_dump_or_has_none(snapshot):
    selection = snapshot(training().snapshot(last=2))
    assert sizes(by_site(selection, -1)) == {"train.py(5): build": 100, BEFORE_RECORDING: 10}


def test_growth_names_its_stack_and_a_healthy_twin_has_none(snapshot):
    [finding] = advise([snapshot(training(leak_bytes=2 * MIB))]).findings
    assert finding.title == "Memory grows by 2.000 MiB a step: train.py(30): step"
    assert finding.at_stake_bytes == 10 * MIB
    assert advise([snapshot(training(), "b.pickle")]).verdict == "healthy"


def test_layers_that_keep_their_activations_are_no_growth(snapshot):
    memory = Allocator()
    for _ in range(12):
        memory.alloc(MIB, frames("train.py:2:main", "module.py:9:_call_impl", "model.py:3:forward"))
        memory.free(memory.alloc(9 * MIB, frames("train.py:2:main", "module.py:9:_call_impl", "model.py:4:forward")))
    advice = advise([snapshot(memory)])
    assert (advice.findings, advice.verdict) == ((), "inconclusive")


@pytest.mark.parametrize(("stream", "variable"), [(0, "PYTORCH_CUDA_ALLOC_CONF"), (1234567, "PYTORCH_NPU_ALLOC_CONF")])
def test_running_out_through_fragmentation(snapshot, stream, variable):
    selection = snapshot(fragmented(stream))
    failure = out_of_memory(selection)
    figures = failure.requested_bytes, failure.device_free_bytes, failure.cached_bytes, failure.largest_free_block_bytes
    assert [size // MIB for size in figures] == [200, 30, 396, 99]
    assert failure.largest_holders(3) == [("train.py(40): remember", 4 * MIB)]
    [finding] = advise([selection]).findings
    assert finding.title == "Out of memory: model.py(50): logits asked for 200.0 MiB"
    assert f"{variable}=expandable_segments:True" in finding.action
    assert [row["holder"] for row in segment_blocks(selection, failure.entry, 0)] == [
        "train.py(40): remember",
        "(free)",
    ]


def test_a_full_device_is_not_blamed_on_fragmentation(snapshot):
    memory = training()
    memory.record("oom", 64 * MIB, device_free=MIB)
    [finding] = advise([snapshot(memory)]).findings
    assert "expandable" not in finding.action
    assert "smaller micro-batch" in finding.action


def test_segments_that_are_too_small_to_reuse_are_fragmentation(snapshot):
    memory = Allocator()
    for size in (100, 110, 120):
        memory.free(memory.alloc(size * MIB))
    [finding] = advise([snapshot(memory)]).findings
    assert (finding.rule, finding.at_stake_bytes) == ("memory-fragmentation", 210 * MIB)


def test_the_oldest_layout_and_a_state_with_no_trace(snapshot):
    made = {"addr": 4096, "real_size": 500, "frames": frames("a.py:1:f")}
    blocks = [{"size": 512, "state": "active_allocated", "history": [made]}, {"size": 1536, "state": "inactive"}]
    selection = snapshot(
        [{"device": 3, "address": 4096, "total_size": 2048, "segment_type": "small", "blocks": blocks}]
    )
    [device] = build_report([selection]).as_json()["devices"]
    assert (device["device"], list(device["memory"].values())) == (3, [500, 2048, 512, 2048, 1536])
    assert [row["frame"] for row in by_site(selection, -1)] == ["a.py(1): f"]


def test_workspace_entries_describe_the_dump_and_change_nothing(snapshot):
    data = training(stream=7).snapshot()
    made_up = [{"action": one, "addr": 64, "size": 9 * MIB} for one in ("workspace_snapshot", "segment_alloc", "alloc")]
    data["device_traces"][0][:0] = made_up
    selection = snapshot(data)
    assert history(selection).totals.peak_allocated_bytes == 131 * MIB
    assert not selection.profile.notes


def test_missing_releases_are_counted_and_keep_the_verdict_open(snapshot):
    data = training().snapshot()
    data["device_traces"][0] = [entry for entry in data["device_traces"][0] if "free" not in entry["action"]]
    selection = snapshot(data)
    assert "the trace lacks: 25" in selection.profile.notes[0]
    assert advise([selection]).verdict == "inconclusive"


def test_two_snapshots_compare_by_function(snapshot):
    change = compare_snapshots(snapshot(training()), snapshot(training(leak_bytes=2 * MIB), "b.pickle"))
    [most] = change.holders["dump"].page(0, 1)
    assert (most["function"], most["change_bytes"]) == ("train.py: step", 10 * MIB)
    assert (change.fails(5), change.fails(10)) == (True, False)


def test_a_gzipped_snapshot_opens_whatever_its_name(tmp_path):
    (tmp_path / "dump").write_bytes(gzip.compress(pickle.dumps(training().snapshot())))
    assert history(open_profile(tmp_path / "dump").select()).totals.peak_allocated_bytes == 131 * MIB


@pytest.mark.parametrize("protocol", [0, 1])
def test_a_folder_gives_a_snapshot_in_a_protocol_that_has_no_mark(tmp_path, protocol):
    (tmp_path / "memory.pickle").write_bytes(pickle.dumps(training().snapshot(), protocol))
    assert history(open_profile(tmp_path).select()).totals.peak_allocated_bytes == 131 * MIB


def test_a_trace_opens_before_a_newer_snapshot_and_other_pickles_are_passed_over(tmp_path):
    write_trace(tmp_path / "t.json", training_step())
    saved(tmp_path / "memory.pickle", training())
    saved(tmp_path / "transcript.pickle", {"segments": [{"text": "hello"}], "made_by": ProfileError})
    profile = open_profile(tmp_path)
    assert profile.select().has("tasks")
    assert not profile.notes
    assert profile.other_runs_note == f"Not part of the run: {tmp_path / 'memory.pickle'} (memory snapshot)."


def test_a_trace_that_ran_out_of_memory(tmp_path):
    failure = memory_event(12, 3000, 0, 1000) | {"name": "[OutOfMemory]"}
    selection = opened(tmp_path, [*training_step(), memory_event(7, 600, 64, 1000), failure])
    report = build_report([selection]).as_json()
    assert report["findings"][0]["title"] == "Out of memory: aten::mm asked for 2.930 KiB"
    [device] = report["devices"]
    assert list(device["memory"].values()) == [1000, 4096, 1000, 4096, None]
    assert [holder["bytes"] for holder in device["out_of_memory"]["holders"]] == [600, 400]

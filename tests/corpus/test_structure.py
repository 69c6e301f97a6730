"""The structure of real profiles, against answers that were worked out from their module frames and tables."""

import gzip
import json
from functools import cache

import pytest
from msgspec.structs import asdict

from opscope_engine import model_structure, model_times, open_profile, serving_summary
from tests.support.corpus import CORPUS

ANSWERS = json.loads((CORPUS / "structure.json").read_text()) if CORPUS.is_dir() else {}
ANSWERS.pop("about", None)
FRAMED = [case for case, answer in ANSWERS.items() if "part_ns" in answer]
BATCH_FACTS = ("requests", "prefill_requests", "prefill_tokens", "decode_requests", "decode_tokens")


@cache
def selection_of(case):
    return open_profile(CORPUS / case).select()


def labelled(selection):
    """The tasks in order of start, with their labels and where their module is known from."""
    query = """
        SELECT op_type, dur_ns, phase, layer, part, source, module
        FROM tasks JOIN model USING (task_id) JOIN modules USING (task_id) ORDER BY start_ns, task_id"""
    return list(selection.profile.sql(query))


@cache
def in_modules(case):
    """Which tasks the answers claim a part for. Where a graph was replayed, only its own."""
    sources = [task["source"] for task in labelled(selection_of(case))]
    known_from = "scope" if "scope" in sources else "module"
    return [source == known_from for source in sources]


def found_facts(case):
    selection = selection_of(case)
    structure, serving = model_structure(selection), serving_summary(selection)
    facts = {
        "layers": structure.layers,
        "steps": len(selection.device.steps.times),
        "passes": structure.passes,
        "micro_batches": structure.micro_batches,
        "order": list(structure.order),
        "tokens": structure.tokens,
        "tokens_per_micro_batch": structure.tokens,
        "has_embedding": structure.has_embedding,
        "has_head": structure.has_head,
        "phases": list(structure.phases),
        "phase": " ".join(structure.phases),
        "leading_tasks": structure.leading_tasks,
        "tasks": selection.device.tasks,
        "attention_blocks_per_layer": structure.stacks[0].attention_blocks if structure.stacks else None,
    }
    if structure.experts:
        facts |= dict(
            zip(("experts", "local_experts", "experts_per_token"), asdict(structure.experts).values(), strict=True)
        )
    if hasattr(serving, "steps"):
        facts |= {fact: asdict(serving.steps[0].batch)[fact] for fact in BATCH_FACTS}
    return facts


@pytest.mark.parametrize("case", ANSWERS)
def test_the_facts_hold(case):
    elsewhere = {"how", "part_ns", "type_ns", "rows", "unknown_tasks", "unknown_ns"}
    wanted = {fact: value for fact, value in ANSWERS[case].items() if fact not in elsewhere}
    found = found_facts(case)
    assert {fact: found.get(fact) for fact in wanted} == wanted


@pytest.mark.parametrize("case", FRAMED)
def test_times_by_part_are_within_three_percent(case):
    part_ns, claimed = {}, in_modules(case)
    for task, is_claimed in zip(labelled(selection_of(case)), claimed, strict=True):
        part_ns[task["part"]] = part_ns.get(task["part"], 0) + task["dur_ns"] * is_claimed
    assert {part: ns for part, ns in part_ns.items() if ns} == pytest.approx(ANSWERS[case]["part_ns"], rel=0.03)


@pytest.mark.parametrize("case", FRAMED)
def test_the_device_tasks_alone_give_the_layers_and_parts(case, tmp_path):
    [source] = (CORPUS / case).glob("*.json*")
    trace = json.loads(gzip.decompress(source.read_bytes()) if source.suffix == ".gz" else source.read_bytes())
    on_device = ("kernel", "gpu_memcpy", "gpu_memset")
    trace["traceEvents"] = [event for event in trace["traceEvents"] if event.get("cat") in on_device]
    (tmp_path / "device.json").write_text(json.dumps(trace))
    with open_profile(tmp_path / "device.json") as profile:
        assert model_structure(profile.select()).layers == ANSWERS[case]["layers"]
        pairs = zip(labelled(selection_of(case)), labelled(profile.select()), strict=True)
        claimed = [pair for pair, is_claimed in zip(pairs, in_modules(case), strict=True) if is_claimed]
    right = [full for full, bare in claimed if (full["layer"], full["part"]) == (bare["layer"], bare["part"])]
    assert sum(task["dur_ns"] for task in right) >= 0.95 * sum(full["dur_ns"] for full, _ in claimed)
    for full, _ in claimed:
        frames = [frame for frame in full["module"].split("/") if "Layer_" in frame or "TransformerBlock_" in frame]
        assert full["layer"] == (int(frames[0].rpartition("_")[2]) if frames else None)


@pytest.mark.parametrize("case", [case for case, answer in ANSWERS.items() if "type_ns" in answer])
def test_attention_and_the_optimizer_are_in_their_phases(case):
    homes = {
        "FlashAttentionScore": ("forward", "attention"),
        "FlashAttentionScoreGrad": ("backward", "attention"),
        "ApplyAdamWV2": ("optimizer", "optimizer"),
    }
    tasks = labelled(selection_of(case))
    at_home = [task for task in tasks if homes.get(task["op_type"]) == (task["phase"], task["part"])]
    assert {name: sum(t["dur_ns"] for t in at_home if t["op_type"] == name) for name in homes} == ANSWERS[case][
        "type_ns"
    ]
    gradients = [task["layer"] for task in tasks if task["op_type"] == "FlashAttentionScoreGrad"]
    assert gradients == [*range(13, -1, -1)] * 2


def test_an_excerpt_of_one_layer_has_its_parts():
    case = "ascend/vllm-moe-excerpt"
    rows = {}
    for number, task in enumerate(labelled(selection_of(case)), 1):
        rows.setdefault(task["part"], []).append(number)
    assert rows == ANSWERS[case]["rows"]


def test_the_head_is_what_the_last_stage_has_more():
    first, last = (model_times(selection_of(f"ascend/pt-qwen3-4rank/rank_{rank}_ascend_pt")) for rank in (0, 2))
    compute_ns = sum(ns - last.communication_ns.get(key, 0) for key, ns in last.phase_part_ns.items() if "head" in key)
    assert "head" not in first.part_ns
    assert compute_ns == pytest.approx(176e6, rel=0.05)

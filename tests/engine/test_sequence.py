"""Planted models are recovered from the names and the order of their tasks alone."""

import random

import numpy as np
import pytest

from opscope_engine.sequence.blocks import Part, Tape, find_blocks
from opscope_engine.sequence.layers import Stack
from opscope_engine.sequence.letters import read_kernel, with_whole_norms
from opscope_engine.sequence.outline import outline
from opscope_engine.sequence.phases import Phase
from opscope_engine.sequence.steps import repeated_steps
from tests.support.models import ASCEND, CUDA, SPELT_OUT, Model, Planted

SEEDS = range(50)


def tape_of(planted):
    kernels = [read_kernel(one.kind, one.name) for one in planted]
    letters = with_whole_norms(np.frombuffer("".join(kernel.letter for kernel in kernels).encode(), np.uint8))
    numbers = np.unique([one.name for one in planted], return_inverse=True)[1]
    return Tape(letters, numbers, np.array([kernel.backward for kernel in kernels]), np.full(len(planted), -1))


def read(planted):
    """The outline, and the tasks with the labels that it gives them."""
    tape = tape_of(planted)
    found = outline(tape, find_blocks(tape))
    return found, [
        one._replace(
            part=Part(part).name.lower(),
            layer=None if visit < 0 else int(found.layers.layer[visit]),
            phase=Phase(phase).name.lower(),
        )
        for one, part, visit, phase in zip(planted, found.part, found.visit, found.phase, strict=True)
    ]


def named(names):
    return [Planted(name, "other") for name in names.split()]


def test_forward_passes_are_labelled_exactly():
    for seed in SEEDS:
        chance = random.Random(seed)
        model = Model.random(chance)
        planted = model.forward() * chance.randint(1, 3)
        found, labelled = read(planted)
        assert found.layers.stacks == (Stack(model.layers, 1 + model.cross_attends),), seed
        assert labelled == planted, seed


@pytest.mark.parametrize("recomputes", [False, True])
def test_training_steps_are_labelled(recomputes):
    for seed in SEEDS:
        chance = random.Random(seed)
        model, micro_batches = Model.random(chance), chance.randint(1, 3)
        step = model.training_step(micro_batches, recomputes=recomputes)
        found, labelled = read(step * 2)
        assert [stack.layers for stack in found.layers.stacks] == [model.layers], seed
        assert [one.backward for one in found.layers.passes] == [False, True] * 2 * micro_batches, seed
        assert found.layers.recomputed.any() == recomputes, seed
        # Where a norm's gradient ends and the next one's begins, order alone cannot always say.
        for got, planted in zip(labelled, step * 2, strict=True):
            assert got == planted or (planted.phase == "backward" and planted.part in ("norm", "head")), (seed, planted)
            assert got.phase == planted.phase, (seed, planted)
        assert repeated_steps(tape_of(step * 2)).tolist() == [0, len(step), 2 * len(step)], seed


def test_a_capture_may_start_and_stop_in_mid_layer():
    for seed in SEEDS:
        chance = random.Random(seed)
        model = Model.random(chance)
        whole = model.forward()
        cuts = [index for index, one in enumerate(whole) if one.layer in range(1, model.layers - 1)]
        start, end = chance.choice(cuts), chance.choice(cuts)
        planted = whole[start:] + whole * 2 + whole[:end]
        found, labelled = read(planted)
        assert [stack.layers for stack in found.layers.stacks] == [model.layers], seed
        assert [one.whole for one in found.layers.passes] == [False, True, True, False], seed
        for index, (got, one) in enumerate(zip(labelled, planted, strict=True)):
            cut = (index < len(whole) - start and one.layer == whole[start].layer) or (
                index >= len(planted) - end and one.layer == whole[end].layer
            )
            assert got == one or cut, (seed, index)
        first = len(whole) - start
        assert repeated_steps(tape_of(planted)).tolist() == [first + len(whole) * n for n in range(3)], seed


def test_a_capture_that_lies_inside_one_pass_has_no_whole_one():
    for seed in SEEDS[:20]:
        model = Model.random(random.Random(seed)).but(layers=8, first_moe_layer=None, alternates=False, odd_layer=None)
        whole = model.forward()
        inner = [index for index, one in enumerate(whole) if one.part == "attention"]
        start, end = (max(index for index in inner if whole[index].layer == layer) for layer in (1, 6))
        layers = [one for one in whole if one.layer is not None]
        pieces = (whole[start - 1 :], whole[: end + 1], layers, whole)
        assert [read(piece)[0].layers.passes[0].whole for piece in pieces] == [False, False, True, True], seed


def test_tasks_of_other_streams_do_not_break_the_layers():
    beside = [Planted("hcom_allReduce_", "", kind="communication"), Planted("Memcpy HtoD", "", kind="copy")]
    for seed in SEEDS:
        chance = random.Random(seed)
        model = Model.random(chance)
        planted = model.training_step(2) * 2
        for _ in range(len(planted) // 30):
            planted.insert(chance.randrange(len(planted)), chance.choice(beside))
        found, labelled = read(planted)
        assert [stack.layers for stack in found.layers.stacks] == [model.layers], seed
        right = [
            got == one for got, one in zip(labelled, planted, strict=True) if one.part in ("attention", "mlp", "moe")
        ]
        assert np.mean(right) >= 0.95, seed


def test_an_encoder_and_a_decoder_are_two_stacks():
    encoder = [one for one in Model(CUDA, 5).forward() if one.part != "head"] + named("layer_norm_kernel")
    decoder = Model(CUDA, 3, cross_attends=True).forward()
    found, _ = read(encoder + decoder * 3)
    assert found.layers.stacks == (Stack(5, 1), Stack(3, 2))
    assert repeated_steps(tape_of(encoder + decoder * 3)).tolist() == [
        0,
        *(len(encoder) + len(decoder) * n for n in (1, 2, 3)),
    ]


@pytest.mark.parametrize("tasks_a_step", [43, 50, 200])
def test_a_step_whose_kernels_all_run_several_times_is_not_cut_at_its_inner_cycle(tasks_a_step):
    step = named(" ".join(f"Type{number % 15}" for number in range(tasks_a_step)))
    assert repeated_steps(tape_of(step * 5)).tolist() == [tasks_a_step * n for n in range(6)]


def test_a_middle_pipeline_stage_has_its_own_layers_and_no_embedding_or_head():
    model, exchange = Model(ASCEND, 4), [Planted("hcom_batchSendRecv_", "other", kind="communication")]
    forward, backward = (
        [one for one in tasks if one.layer is not None] for tasks in (model.forward(), model.backward())
    )
    found, labelled = read(
        [one for tasks in (forward, forward, backward, forward, backward, backward) for one in exchange + tasks]
    )
    assert found.layers.stacks == (Stack(4, 1),)
    assert "".join("FB"[one.backward] for one in found.layers.passes) == "FFBFBB"
    assert {one.part for one in labelled} == {"attention", "mlp", "norm", "other"}


def test_state_space_blocks_take_the_place_of_attention():
    mamba = "rms_norm_kernel gemm causal_conv1d_fwd gemm gemm selective_scan_fwd rms_norm_kernel gemm "
    attention = "rms_norm_kernel gemm flash_fwd_kernel gemm "
    mlp = "rms_norm_kernel gemm act_and_mul_kernel gemm "
    head = "rms_norm_kernel gemm "
    hybrid, _ = read(named("embedding " + ((mamba + mlp) * 3 + attention + mlp) * 2 + head))
    pure, _ = read(named("embedding " + mamba * 5 + head))
    assert (hybrid.layers.stacks, pure.layers.stacks) == ((Stack(8, 1),), (Stack(5, 1),))


@pytest.mark.parametrize(
    "mixer",
    [
        ("mul conv1d mul", "mul mul convolution_backward mul"),
        (
            "conv1d silu gemm rms_norm gemm exp mul add bmm mul add bmm silu mul",
            "mul silu_backward bmm bmm mul bmm bmm mul gemm gemm ln_bwd gemm gemm silu_backward conv_backward",
        ),
    ],
)
def test_a_hybrids_mixers_may_be_spelt_out(mixer):
    planted = Model(CUDA | {"attend": mixer, "rotate": ("", "")}, 6, alternates=True).training_step() * 2
    assert read(planted)[1] == planted


def test_a_convolution_in_a_feed_forward_block_is_no_mixer():
    planted = Model(CUDA | {"activate": ("conv2d gelu", "gelu_backward conv_backward")}).training_step()
    assert read(planted)[1] == planted


def test_a_head_after_a_layer_with_no_feed_forward_block_is_not_one():
    forward, backward = "rms_norm gemm selective_scan_fwd gemm add ", "gemm gemm selective_scan_bwd gemm gemm ln_bwd "
    head = "rms_norm gemm cross_entropy cross_entropy_backward gemm gemm ln_bwd "
    _, labelled = read(named(f"embedding {forward * 3} {head} {backward * 3} embedding_backward"))
    assert {one.part for one in labelled} == {"embedding", "attention", "norm", "head"}


def test_a_layer_may_have_a_feed_forward_block_on_each_side_of_its_attention():
    feed_forward = [("layer_norm", "norm"), ("gemm", "mlp"), ("silu", "mlp"), ("gemm", "mlp"), ("add", "norm")]
    attention = [("layer_norm", "norm"), *((name, "attention") for name in ("gemm", "sdpa", "gemm")), ("add", "norm")]
    work = [*feed_forward, *attention, ("layer_norm", "norm"), ("conv1d", "other"), ("add", "norm"), *feed_forward]
    planted = [Planted(name, part, layer) for layer in range(3) for name, part in work]
    assert read([*named("embedding"), *planted, *named("gemm")])[1][1:-1] == planted


@pytest.mark.parametrize("experts", ["grouped_mm", "gemm"])
def test_experts_that_are_fed_by_plain_indexing_have_their_gradients(experts):
    kernels = CUDA | {
        "route": ("softmax topk index", "index_put softmax_backward"),
        "experts": (experts, f"{experts} {experts}"),
        "combine": ("mul index_add", "index_select mul"),
        "attend": SPELT_OUT["attend"],
    }
    planted = Model(kernels, first_moe_layer=1).training_step() * 2
    assert read(planted)[1] == planted


def test_an_encoder_that_is_computed_again_is_no_further_stack():
    encoder, decoder = Model(CUDA, 4), Model(CUDA, 3, cross_attends=True)
    forward, backward = (
        [one for one in tasks if one.part != "head" or "norm" in one.name]
        for tasks in (encoder.forward(), encoder.backward(recomputes=True))
    )
    found, _ = read((forward + decoder.forward("loss") + decoder.backward(recomputes=True) + backward) * 2)
    assert found.layers.stacks == (Stack(4, 1), Stack(3, 2))
    assert [one.backward for one in found.layers.passes] == [False, True] * 2


def test_norms_that_are_spelt_out_have_gradients_beside_named_ones():
    kernels = {"norm": (SPELT_OUT["norm"][0], "mul sum pow mul"), "look-up": ("embedding", "ln_bwd embedding_backward")}
    planted = Model(CUDA | kernels).training_step()
    assert all(got == one for got, one in zip(read(planted)[1], planted, strict=True) if "gemm" in one.name)


def test_a_denoisers_patches_and_time_step_are_an_embedding():
    embedding = ("conv2d add exp sin gemm silu gemm", "gemm gemm silu_backward gemm gemm conv_backward")
    model = Model(CUDA | {"look-up": embedding, "choose": ("mul add", "")})
    found, _ = read(model.forward() * 3)
    assert (found.layers.stacks, len(found.layers.passes)) == ((Stack(4, 1),), 3)


def test_a_convolutions_gradient_starts_no_stack():
    kernels = {"look-up": ("conv2d gemm embedding", "embedding_bwd conv_backward"), "update": ("add", "")}
    assert read(Model(CUDA | kernels).training_step() * 2)[0].layers.stacks == (Stack(4, 1),)


def test_attention_among_convolutions_makes_no_passes():
    residual, layer = "group_norm silu conv2d " * 2 + "add ", "layer_norm gemm sdpa gemm layer_norm gemm gelu gemm "
    step = named("exp conv2d " + "".join(residual * blocks + layer for blocks in (1, 1, 3, 1)) + "conv2d mul")
    assert read(step * 3)[0].layers is None
    assert repeated_steps(tape_of(step * 3)).tolist() == [len(step) * n for n in range(4)]
    assert len(read(named(residual * 3 + layer * 2 + "gemm") * 3)[0].layers.passes) == 3


def test_a_softmax_may_be_spelt_out():
    attend = ("bmm div amax sub exp sum div bmm", "bmm bmm div mul sum add mul sum scatter add div bmm bmm")
    planted = Model(CUDA | {"attend": attend}).training_step()
    assert read(planted)[1] == planted


def test_weights_that_are_fetched_between_blocks_are_no_part_of_a_norm():
    planted = []
    for one in Model(CUDA).forward():
        fetches = one.layer is not None and "layer_norm" in one.name
        planted += [Planted(f"Memcpy {way}", "other", one.layer, kind="copy") for way in ("HtoD", "DtoD") * fetches]
        planted.append(one)
    assert [one.part for one in read(planted)[1]][1:] == [one.part for one in planted][1:]


def test_latent_attention_is_one_block():
    attention = "gemm rms_norm gemm rms_norm rotary concat_and_cache_mla bmm flash_fwd_splitkv_mla bmm gemm "
    found, labelled = read(named("embedding " + f"rms_norm {attention} rms_norm gemm silu gemm " * 3 + "rms_norm gemm"))
    assert found.layers.stacks == (Stack(3, 1),)
    assert [one.part for one in labelled[2:12]] == ["attention"] * 10


@pytest.mark.parametrize(
    "names",
    [
        "Conv2D BatchNorm Relu Conv2D BatchNorm Add Relu " * 8 + "AvgPool MatMulV2 SoftmaxV2",
        "MatMulV2 Relu MatMulV2 Relu MatMulV2 SoftmaxV2 " * 5,
        "MatMulV2 SoftmaxV2 TopKV2 MatMulV2 Gelu MatMulV2 Add " * 5,
        "FlashAttentionScore " * 20,
        "Add",
    ],
)
def test_no_layers_are_invented(names):
    found, labelled = read(named(names))
    assert found.layers is None
    assert labelled == named(names)


def test_a_network_with_no_attention_has_phases_and_steps():
    forward = "Conv2D BatchNorm Relu " * 4 + "MatMulV2 LogSoftmaxV2 NLLLoss "
    backward = "Fill NLLLossGrad MatMulV2 MatMulV2 " + "ReluGrad BatchNormGrad Conv2DBackpropInput " * 4
    step = named(forward + backward + "LpNormV2 ApplyMomentum ApplyMomentum")
    _, labelled = read(step * 3)
    assert [one.phase for one in labelled] == (["forward"] * 15 + ["backward"] * 16 + ["optimizer"] * 3) * 3
    assert repeated_steps(tape_of(step * 3)).tolist() == [0, 34, 68, 102]


def test_only_a_loop_of_varied_work_makes_steps():
    request = "TransData " + "Conv2D Relu Conv2D Add " * 3 + "AvgPool MatMulV2 "
    assert repeated_steps(tape_of(named("Fill Cast " + request * 4))).tolist() == [2, 17, 32, 47, 62]
    assert repeated_steps(tape_of([*named("Fill"), Planted("CUDA graph", "other")] * 3)).tolist() == [0, 2, 4, 6]
    for names in ("Add " * 30, "MatMulV2 Relu " * 30, " ".join(one.name for one in Model(SPELT_OUT, 12).forward())):
        assert not len(repeated_steps(tape_of(named(names))))


def test_any_order_of_tasks_gets_labels():
    names = [name for kernels in (ASCEND, SPELT_OUT) for both in kernels.values() for name in " ".join(both).split()]
    for seed in range(400):
        chance = random.Random(seed)
        planted = named(" ".join(chance.choices(names, k=chance.randint(1, 120))))
        found, labelled = read(planted)
        placed = [one for one in labelled if one.part != "other"]
        assert all((one.layer is None) == (one.part in ("embedding", "head", "optimizer")) for one in placed), seed
        assert found.layers is None or all(
            0 <= layer < found.layers.stacks[stack].layers
            for stack, layer in zip(found.layers.stack, found.layers.layer, strict=True)
        ), seed
        assert (np.diff(repeated_steps(tape_of(planted))) > 0).all(), seed


@pytest.mark.parametrize(
    ("between", "phase"), [("GatherV2 AssignAdd", "backward"), ("Mul", "backward"), ("Square ReduceSum", "optimizer")]
)
def test_the_gradients_exchange_is_backward_and_that_of_their_norm_is_not(between, phase):
    exchange = Planted("AllReduce", "other")._replace(kind="communication")
    _, labelled = read([*named(f"Conv2D Conv2DBackpropFilter {between}"), exchange, *named("TransData ApplyMomentum")])
    assert [one.phase for one in labelled[-3:]] == [phase, "optimizer", "optimizer"]


def test_buckets_that_run_last_are_backward_and_a_convolutions_full_name_gives_its_direction():
    buckets = [Planted("AllReduce", "other", kind="communication")] * 2
    _, labelled = read([*named("Conv2D Conv2DBackpropFilter ReduceSum Mul"), *buckets, *named("ApplyMomentum")])
    assert [one.phase for one in labelled[-3:]] == ["backward", "backward", "optimizer"]
    tape = tape_of(labelled)._replace(steps=np.array([5, 5, 5, -1, 5, 5, 5]))
    assert outline(tape, find_blocks(tape)).phase.tolist() == [0, 1, 1, 1, 1, 1, 2]
    names = [f"cutlass::Kernel<ImplicitGemmConvolution<Conv2d{way}TileIterator>>" for way in ("Fprop", "Wgrad")]
    assert [read_kernel("compute", "Kernel<ImplicitGemmConvolution>", name).backward for name in names] == [False, True]


def test_layers_that_no_forward_pass_shows_are_believed_only_within_one_step():
    backward = [one for one in Model.random(random.Random(0)).training_step(1) if one.phase == "backward"]
    tape = tape_of(backward * 2)
    assert outline(tape, find_blocks(tape)).layers
    stepped = tape._replace(steps=np.repeat([1, 2], len(backward)))
    assert outline(stepped, find_blocks(stepped)).layers is None

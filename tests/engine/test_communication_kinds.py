"""Which tasks communicate, by their names, their args and what launched them, and how large their messages are."""

import duckdb
import pytest

from opscope_engine.analysis.communication import collective_table, single_collectives
from opscope_engine.core.sql import literal
from opscope_engine.domain.summary import Group
from opscope_engine.platforms.collectives import (
    collective_op_sql,
    communicates,
    group_role,
    holds_communication,
)
from opscope_engine.platforms.kernel_names import device_kind_sql, short_name
from tests.support.chrome import kernel, launch, launched, opened, span

EXCHANGES = {
    "void vllm::cross_device_reduce_2stage<__nv_bfloat16, 2>(vllm::RankData*)": "all_reduce",
    "void (anonymous namespace)::multimem_all_reduce_kernel<c10::BFloat16, 16>(int)": "all_reduce",
    "void flashinfer::trtllm_allreduce_fusion::allreduce_fusion_kernel_oneshot_lamport<1>(P)": "all_reduce",
    "void tensorrt_llm::kernels::twoShotAllReduceKernel<half>(P)": "all_reduce",
    "void quickreduce::allreduce_prototype_twoshot<X>(half*)": "all_reduce",
    "void aiter::local_device_load_rmsnorm<half>(int)": "all_reduce",
    "void deep_ep::internode_ll::dispatch<3, 10, 7168>(void*)": "all_to_all",
    "void primus_turbo::deep_ep::intranode::cached_notify_combine<8>(void*)": "all_to_all",
    "void uccl::internode::combine<8>(int4*)": "all_to_all",
    "void mori::moe::EpDispatchIntraNodeKernel<half>(Args)": "all_to_all",
    "void moeA2ACombineKernel<half>(int)": "all_to_all",
    "oneccl_allgatherv_pcie<float>": "all_gather",
    "void barrier_on_stream_kernel_threadgroup<1>(int)": "barrier",
    "void userbuffers_fp16_sum_inplace_gpu_rr_rs_oop<8>(int)": "reduce_scatter",
    "void kuserbuffers_pushsend(int*)": "send",
    "all-gather-done": "all_gather",
    "ragged-all-to-all": "all_to_all",
    "collective-permute-start": "send_receive",
}
FUSED = [
    "MatmulAllReduce",
    "QuantMatmulAllReduceAddRmsNorm",
    "AllGatherMatmul",
    "MatmulReduceScatterV2",
    "AlltoAllvGroupedMatMul",
    "GroupedMatMulAlltoAllv",
    "DispatchFFNCombine",
    "void flux::gemm_rs_kernel<half>(P)",
    "kernel_ag_gemm_persistent",
]
COMPUTE = [
    "void deep_ep::layout::get_dispatch_layout<256>(long*)",
    "triton_poi_fused_add_all_reduce_0",
    "small_reduce_kernel",
    "void softmax<BlockAllReduce<float>>(float*)",
    "void flash::flash_fwd_splitkv_combine_kernel<T>(P)",
    "memset_like_but_a_kernel",
]


def value(sql):
    return duckdb.sql(f"SELECT {sql}").fetchall()[0][0]


@pytest.mark.parametrize(("name", "op"), EXCHANGES.items())
def test_a_name_gives_an_exchange_and_its_op(name, op):
    assert communicates(name)
    assert value(f"[{device_kind_sql(literal(name))}, {collective_op_sql(literal(short_name(name)))}]") == [
        "communication",
        op,
    ]


@pytest.mark.parametrize("name", FUSED + COMPUTE)
def test_a_matmul_fused_with_a_collective_is_compute_that_holds_communication(name):
    assert value(device_kind_sql(literal(name))) == "compute"
    assert holds_communication(name) == (name in FUSED)


def test_waits_and_copies_among_kernels_are_not_compute(tmp_path):
    names = ["pe_exe", "dma_request", "event_wait", "event_record", "__amd_rocclr_copyBuffer", "memset32"]
    selection = opened(tmp_path, [kernel(name, 10 * n + 1, 5, cat="mtia_ccp_events") for n, name in enumerate(names)])
    assert selection.rows("SELECT kind FROM tasks") == [("compute",), ("copy",), ("copy",), ("copy",)]


def test_a_kernel_of_any_name_communicates_by_its_args_or_by_what_launched_it(tmp_path):
    tensor = {"Input Dims": [[], [8, 16]], "Input type": ["Scalar", "c10::Half"]}
    events = [
        *launched("ring", 100, 1, "_C_custom_ar::all_reduce", **tensor),
        *launched("void at::native::vectorized_elementwise_kernel<4, Mul>(int)", 110, 2, "c10d::allreduce_"),
        *launched("tiles", 120, 3, "symm_mem::fused_all_gather_matmul"),
        *launched("shuffle", 130, 4, "DeepEPDispatch", **tensor),
        *[span("xccl:broadcast", 50, 5, "user_annotation"), launch(51, 5), kernel("tree", 140, 5, 5)],
        kernel("unlaunched", 150, 5, **{"Collective name": "reduce", "In msg nelems": 3, "dtype": "Float"}),
    ]
    selection = opened(tmp_path, events)
    assert selection.rows("SELECT name, op, bytes FROM collectives") == [
        ("ring", "all_reduce", 256),
        ("shuffle", "all_to_all", None),
        ("tree", "broadcast", None),
        ("unlaunched", "reduce", 12),
    ]
    assert selection.device.time.exposed_communication_ns == 20_000


def collective(name, n, **args):
    recorded = {"Collective name": name, "dtype": "Float", "Group size": 4} | args
    return kernel("ncclDevKernel_Generic(Args)", 100 * n, 10, **recorded)


def test_sizes_and_bandwidths_are_those_of_nccl_tests(tmp_path):
    shard, whole = 2500, 10_000
    events = [
        collective("allreduce", 1, **{"In msg nelems": whole, "Out msg nelems": whole}),
        collective("_allgather_base", 2, **{"In msg nelems": shard, "Out msg nelems": whole}),
        collective("all_gather", 3, **{"In msg nelems": shard}),
        collective("_reduce_scatter_base", 4, **{"In msg nelems": whole, "Out msg nelems": shard}),
        collective("broadcast", 5, **{"In msg nelems": whole}),
    ]
    selection = opened(tmp_path, events)
    assert selection.rows("SELECT DISTINCT bytes FROM collectives") == [(40_000,)]
    expected = {"all_reduce": (4, 6), "all_gather": (4, 3), "reduce_scatter": (4, 3), "broadcast": (4, 4)}
    for table in (collective_table(selection), single_collectives(selection)):
        assert {row["op"]: (row["gb_s"], row["bus_gb_s"]) for row in table} == expected


def test_an_all_gather_with_no_args_takes_its_size_from_its_operator(tmp_path):
    def gather(ts, n, *outer):
        shard = {"Input Dims": [[10]], "Input type": ["float"]}
        inner = [
            span("record_param_comms", ts + 1, 8),
            span("nccl:_all_gather_base", ts + 2, 6, "user_annotation", **shard),
        ]
        return [*outer, *inner, launch(ts + 3, n), kernel("ncclKernel_AllGather(int)", 100 + ts, 5, n)]

    whole = span("c10d::_allgather_base_", 10, 10, **{"Input Dims": [[80], [10], []]})
    selection = opened(tmp_path, [*gather(10, 1, whole), *gather(30, 2)])
    assert selection.rows("SELECT bytes FROM collectives") == [(320,), (None,)]


def test_a_group_has_its_role_from_the_header_or_from_its_collectives(tmp_path):
    described = {
        "Process Group Name": "5",
        "Process Group Description": "mesh_dp_shard",
        "Process Group Ranks": "[0, 2]",
    }
    listed = [{"pg_name": "3", "pg_desc": "TENSOR_MODEL_PARALLEL_GROUP", "ranks": [0, 1]}]
    selection = opened(tmp_path, [collective("allreduce", 1, **described)], distributedInfo={"pg_config": listed})
    assert selection.facts.groups == [Group("3", "tp", [0, 1]), Group("5", "dp", [0, 2])]
    assert [group_role(word) for word in ("undefined", "DATA_PARALLEL_GROUP_GLOO", "mine")] == [None, "dp", "mine"]

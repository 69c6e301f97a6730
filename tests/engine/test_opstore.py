import json
import random
from dataclasses import replace

import pytest

from opscope_engine.analysis.opstore import aicpu_verdicts, explain_operator
from opscope_engine.core.errors import ProfileError
from opscope_engine.domain.missing import Unavailable
from opscope_engine.domain.summary import Chip
from opscope_engine.domain.tensors import parse_tensors
from opscope_engine.platforms.opstore.implementations import file_stem
from opscope_engine.platforms.opstore.store import explain, open_store, soc_of_chip
from opscope_engine.platforms.opstore.verdict import FallbackCause, judge
from tests.support.opp import ai_core_table, entry, write
from tests.support.staged import staged_profile, task

STEMS = """
    Conv2D conv2d  Conv2DBackpropInputD conv2d_backprop_input_d  MaxPool3DGrad max_pool3d_grad  L2Loss l2_loss
    Log1p log1p  MatMulV2 mat_mul_v2  DynamicGRUV2 dynamic_gruv2  BNInfer b_n_infer  LRN l_rn  ROIAlign r_oi_align
    PRelu p_relu  TopKV2 top_kv2  Relu6D relu6d  My_Op my__op  NLLLoss n_ll_loss""".split()  # noqa: SIM905


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my [opp] *"


def packages(explanation):
    return [found.package.label for found in explanation.entries]


def verdict(root, inputs, outputs=None, formats=None, op_type="Op"):
    tensors = parse_tensors(";".join("4" for _ in inputs.split(";")), inputs, formats), parse_tensors("4", outputs)
    return judge(open_store([root]), "ascend910b", op_type, *tensors)


@pytest.mark.parametrize(("op_type", "stem"), list(zip(STEMS[::2], STEMS[1::2], strict=True)))
def test_file_stems(op_type, stem):
    assert file_stem(op_type) == stem


@pytest.mark.parametrize(
    ("chip", "soc"),
    [
        ("Ascend910B4-1", "ascend910b"),
        ("Ascend910B2C", "ascend910b"),
        ("Ascend910B", "ascend910"),
        ("Ascend910PremiumA", "ascend910"),
        ("Ascend910_9391", "ascend910_93"),
        ("310P3", "ascend310p"),
        ("Ascend 310B", "ascend310b"),
        ("Ascend310", "ascend310"),
    ],
)
def test_chip_names(chip, soc):
    assert soc_of_chip(chip) == soc


def test_custom_paths_come_first_then_vendors_by_priority_then_built_in(root, tmp_path, monkeypatch):
    for package in ("built-in", "vendors/a", "vendors/b", "vendors/unlisted", "../left", "../right"):
        ai_core_table(root / package, {"Op": entry()})
    write(root / "vendors/config.ini", "\ufeff# load_priority=a\r\njunk\r\n load_priority = b , a,gone\r\n")
    monkeypatch.setenv("ASCEND_OPP_PATH", str(root))
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{tmp_path}/left/::{tmp_path}/right")
    found = explain("Op")
    assert packages(found) == ["custom path left", "custom path right", "vendor b", "vendor a", "built-in"]
    assert found.served == [found.entries[0]]
    assert "unlisted" in found.notes[0]


def test_the_option_replaces_the_environments_root(root, tmp_path, monkeypatch):
    ai_core_table(root / "built-in", {"Op": entry()})
    ai_core_table(tmp_path / "other/built-in", {"Op": entry("int8")})
    monkeypatch.setenv("ASCEND_OPP_PATH", str(tmp_path / "other"))
    assert [found.inputs[0].dtypes for found in explain("Op", [root]).entries] == [("float16", "float32")]


def test_the_older_layout(root):
    for package in ("built-in", "custom"):
        write(root / "op_impl" / package / "ai_core/tbe/config/ascend910/aic-ascend910-ops-info.json", {"Op": entry()})
    assert packages(explain("Op", [root])) == ["vendor custom", "built-in"]


def test_a_later_table_replaces_the_legacy_entry_whole(root):
    ai_core_table(root / "built-in", {"Op": entry("int8", heavyOp="true")}, part="-legacy")
    ai_core_table(root / "built-in", {"Op": entry("int32")}, part="-nn")
    (found,) = explain("Op", [root]).entries
    assert (found.inputs[0].dtypes, found.flag("heavyOp")) == (("int32",), False)


def test_tensors_are_in_numeric_order_and_attributes_in_listed_order(root):
    sections = {f"input{n}": {"name": f"x{n}"} for n in (10, 9, 0)}
    sections |= {"attr": {"list": "b, a"}, "attr_a": {"type": "str", "value": "mean,sum", "defaultValue": "mean"}}
    ai_core_table(root / "built-in", {"Op": sections})
    (found,) = explain("Op", [root]).entries
    assert [spec.name for spec in found.inputs] == ["x0", "x9", "x10"]
    assert [(each.name, each.allowed) for each in found.attributes] == [("b", None), ("a", "mean,sum")]


@pytest.mark.parametrize("broken", ['{"Op": {', "[1]", "[" * 100_000, "\0\1"])
def test_a_broken_table_is_named_and_passed_over(root, broken):
    ai_core_table(root / "built-in", {"Op": entry()})
    table = ai_core_table(root / "vendors/a", broken)
    write(root / "vendors/config.ini", "load_priority=a")
    found = explain("Op", [root])
    assert packages(found) == ["built-in"]
    assert str(table) in found.notes[0]


def test_choosing_the_chip(root):
    for soc in ("ascend910", "ascend910b"):
        ai_core_table(root / "built-in", {"Op": entry()}, soc)
    assert [explain("Op", [root], name).soc for name in ("Ascend910B3", "ascend910b", "910A")] == [
        "ascend910b",
        "ascend910b",
        "ascend910",
    ]
    with pytest.raises(ProfileError, match="Choose one with --soc"):
        explain("Op", [root])
    with pytest.raises(ProfileError, match="no tables for 310P3"):
        explain("Op", [root], "310P3")


def test_types_match_exactly_and_a_miss_suggests_others(root):
    ai_core_table(root / "built-in", {"MatMul": entry()})
    with pytest.raises(ProfileError, match="Similar types: MatMul"):
        explain("matmul", [root])


def test_no_store(tmp_path):
    with pytest.raises(ProfileError, match="--opp"):
        explain("Op")
    with pytest.raises(ProfileError, match="no such folder"):
        explain("Op", [tmp_path / "gone"])


def test_a_built_in_has_fixed_and_registered_code_which_is_never_run(root):
    ai_core_table(root / "built-in", {"MyOp": entry(dynamicShapeSupport="True", opFile={"value": "mine"})})
    code = root / "built-in/op_impl/ai_core/tbe/impl"
    write(code / "mine.py", "raise SystemExit")
    write(
        code / "dynamic/both.py", '@register_operator("MyOpV2")\ndef a(): 0\n@register_operator("MyOp")\n@x\ndef b(): 0'
    )
    found = [(c.shapes, c.path.name, c.function, c.matched_by) for c in explain("MyOp", [root]).implementations]
    assert found == [("fixed", "mine.py", "my_op", "opFile"), ("dynamic", "both.py", "b", "registration")]


def test_a_split_store_keeps_code_and_kernels_in_a_folder_for_each_library(root):
    ai_core_table(root / "built-in", {"MyOp": entry(dynamicCompileStatic="true")}, part="-nn")
    tbe = root / "built-in/op_impl/ai_core/tbe"
    path = write(tbe / "impl/ops_nn/dynamic/my_op.py", "")
    write(tbe / "kernel/config/ascend910b/ops_nn/my_op.json", {"binList": [{"inputs": [{"dtype": "float16"}]}]})
    found = explain("MyOp", [root])
    assert [(code.path, code.found) for code in found.implementations] == [(path, True)]
    assert found.variants[0][0].dtype == "float16"


def test_dynamic_code_serves_fixed_shapes_too_when_the_table_says_so(root):
    ai_core_table(root / "built-in", {"MyOp": entry(dynamicCompileStatic="true")})
    (code,) = explain("MyOp", [root]).implementations
    assert (code.shapes, code.path.name, code.found) == ("dynamic", "my_op.py", False)


@pytest.mark.parametrize(
    ("file", "shapes", "matched_by"),
    [
        ("ai_core/tbe/mine/n_ll_loss.py", "fixed", "type name"),
        ("ai_core/tbe/mine_impl/dynamic/nll_loss.py", "dynamic", "opFile"),
        ("vector_core/tbe/mine_impl/nll_loss.py", "fixed", "opFile"),
    ],
)
def test_a_custom_packages_code(tmp_path, file, shapes, matched_by):
    ai_core_table(tmp_path / "mine", {"NLLLoss": entry(opFile={"value": "nll_loss"})})
    path = write(tmp_path / "mine/op_impl" / file, "")
    (code,) = explain("NLLLoss", [tmp_path / "mine"]).implementations
    assert (code.path, code.shapes, code.matched_by, code.found) == (path, shapes, matched_by, True)


@pytest.mark.parametrize(
    ("listed", "task_tensors", "cause", "words"),
    [
        (entry(opFile={"value": "Null"}), ("FLOAT",), FallbackCause.NO_KERNEL, "no AI Core version"),
        (entry(), ("INT64", "INT64"), FallbackCause.DTYPE, "no INT64 input x; it supports FLOAT16, FLOAT32"),
        (entry(), ("DT_BF16", "UINT64"), FallbackCause.DTYPE, "no UINT64 output y"),
        (entry(), ("DT_BF16", "DT_BF16"), FallbackCause.PRECISION, "not a sure cause"),
        (entry(), ("FLOAT", "FLOAT16"), FallbackCause.COMBINATION, "possible cause"),
        (entry(formats="NULL,ND"), ("FLOAT16", "FLOAT16"), FallbackCause.COMBINATION, "possible cause"),
        (entry(formats="NC1HWC0,ND"), ("FLOAT16", "FLOAT16", "FORMAT_NCHW"), FallbackCause.FORMAT, "rarely the cause"),
        (entry(None), ("INT64",), FallbackCause.CANNOT_TELL, "lists no dtypes"),
        (entry(), ("",), FallbackCause.CANNOT_TELL, "not recorded"),
        (entry(needCheckSupport="true"), ("FLOAT", "FLOAT"), FallbackCause.UNEXPLAINED, "needCheckSupport"),
        (
            entry(input1={"dtype": "int8,int8"}),
            ("FLOAT;UNDEFINED", "FLOAT"),
            FallbackCause.UNEXPLAINED,
            "no dynamic shapes",
        ),
        (
            {"input0": {"dtype": "float", "paramType": "dynamic"}, "input1": {"name": "axis", "dtype": "int32"}},
            ("FLOAT;FLOAT;FLOAT;INT64",),
            FallbackCause.DTYPE,
            "no INT64 input axis",
        ),
    ],
)
def test_verdicts(root, listed, task_tensors, cause, words):
    ai_core_table(root / "built-in", {"Op": listed})
    found = verdict(root, *task_tensors)
    assert found.cause is cause
    assert words in found.sentence


def test_a_missing_entry_proves_something_only_if_the_built_in_tables_are_whole(root):
    ai_core_table(root / "built-in", {"Other": entry()})
    assert verdict(root, "FLOAT").cause is FallbackCause.NO_KERNEL
    ai_core_table(root / "built-in", "{", part="-nn")
    assert verdict(root, "FLOAT").cause is FallbackCause.CANNOT_TELL


def test_a_vendors_refusal_falls_through_to_the_built_in(root):
    ai_core_table(root / "built-in", {"Op": entry("int64")})
    ai_core_table(root / "vendors/a", {"Op": entry("int8")})
    write(root / "vendors/config.ini", "load_priority=a")
    assert verdict(root, "INT64", "INT64").cause is FallbackCause.UNEXPLAINED


@pytest.mark.parametrize(("functions", "named"), [("my_op_compute my_op other", "my_op"), ("first last", "last")])
def test_of_several_registered_functions_the_named_one_wins_and_else_the_last(root, functions, named):
    ai_core_table(root / "built-in", {"MyOp": entry(dynamicCompileStatic="true")})
    source = "".join(f'@register_operator("MyOp")\ndef {name}(): 0\n' for name in functions.split())
    write(root / "built-in/op_impl/ai_core/tbe/impl/dynamic/my_op.py", source)
    assert [code.function for code in explain("MyOp", [root]).implementations] == [named]


def test_prebuilt_kernels_are_evidence_where_the_table_lists_nothing(root):
    ai_core_table(root / "built-in", {"Sort": entry(None)})
    variants = [{"inputs": [[{"name": "x", "dtype": "float32", "dtype_match_mode": "DtypeByte"}], None]}]
    write(root / "built-in/op_impl/ai_core/tbe/kernel/config/ascend910b/sort.json", {"binList": variants})
    assert (
        "no prebuilt kernel takes INT64 as input x, only any 4-byte" in verdict(root, "INT64", op_type="Sort").sentence
    )
    assert "prebuilt" not in verdict(root, "INT32", op_type="Sort").sentence
    assert explain("Sort", [root]).variants[0][0].accepted == "any 4-byte"


def test_a_profiles_chip_chooses_the_table_and_the_longest_fault_comes_first(root):
    ai_core_table(root / "built-in", {"Op": entry()}, "ascend910b")
    ai_core_table(root / "built-in", {"Other": entry()}, "ascend910")
    tasks = [
        task("a", 0, 10, op_type="Op", unit="AI_CPU", input_dtypes="INT64"),
        task("b", 10, 20, op_type="Op", unit="AI_CPU", input_dtypes="DOUBLE"),
        task("c", 30, 99, op_type="Op", unit="AI_CORE", input_dtypes="INT8"),
    ]
    profile = staged_profile(tasks, chip=Chip("Ascend910B", 24))
    profile.options = replace(profile.options, opp=(root,))
    assert [found.dtype for found in aicpu_verdicts(profile.select())] == ["float64", "int64"]
    assert explain_operator(profile.select(), "Op").soc == "ascend910b"
    assert isinstance(aicpu_verdicts(staged_profile(tasks).select()), Unavailable)


def mutated(value, chance):
    if chance.random() < 0.08:
        return chance.choice([None, 1, "", ",", "NULL", "dynamic", "../\0", [], [[]], {}, {"flag": []}])
    if isinstance(value, dict):
        return {key: mutated(item, chance) for key, item in value.items() if chance.random() > 0.05}
    return [mutated(item, chance) for item in value] if isinstance(value, list) else value


def test_a_damaged_store_gives_an_answer_or_a_clear_error(root):
    chance, answers = random.Random(1), 0
    table = {"Op": entry(formats="ND,NCHW", attr={"list": "a"}, attr_a={"value": "1"}, opFile={"value": "op"})}
    table["Op"]["input1"] = {"paramType": "dynamic", "dtype": "int8,int8"}
    kernels = {"binList": [{"inputs": [{"name": "x", "dtype": "float32"}, [{"dtype": "int8"}]]}]}
    for _ in range(200):
        text = json.dumps(mutated(table, chance))
        ai_core_table(root / "built-in", text[: chance.randrange(len(text) * 8)])
        write(root / "built-in/op_impl/ai_core/tbe/kernel/config/ascend910b/op.json", mutated(kernels, chance))
        assert verdict(root, "FLOAT;INT8;INT8", "FLOAT", "NHWC").sentence.endswith(".")
        try:
            answers += len(explain("Op", [root]).entries)
        except ProfileError as error:
            assert "has no type Op" in str(error)
    assert answers > 100

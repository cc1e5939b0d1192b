import json

import pytest

from pytest_devperf.errors import InputError
from pytest_devperf.ops import Catalogue, llm
from pytest_devperf.ops.workloads import read_workload
from pytest_devperf.ops.workloads.suites import SUITES


@pytest.fixture
def names(tmp_path):
    def read(document, file="work.json", encoding="utf-8"):
        text = document if isinstance(document, str) else json.dumps(document, indent=1)
        (tmp_path / file).write_text(text, encoding=encoding)
        return [problem.name for problem in read_workload(tmp_path / file, Catalogue())]

    return read


def groups(operator, **group):
    return {"operator": operator, "input_shape_groups": group}


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (groups("add", inputs=[[[1, 2], [8]], [[1, 2], 8]]), ["1x8-1x8", "2x8-2x8"]),
        (groups("exp", inputs=[[[4, 4.0], [8]]]), ["4x8"]),
        (groups("gemm", M=[1, 2], KN=[[3, 4]]), ["1x3-3x4", "2x3-3x4"]),
        (groups("gemm", MN=[[1, 4]], K=3), ["1x3-3x4"]),
        (groups("gemm", MK=[1, 3], N=4), ["1x3-3x4"]),
        (groups("batch_gemm", batch_size=9, M=1, K=3, N=4), ["9x1x3-9x3x4"]),
        (groups("group_gemm", gemm_group=[1, 2], batch=5, KN=[[3, 4]]), ["5x3-3x4-10x3-3x4"]),
        (groups("group_gemm", gemm_group=[[1, 16]], KN=[[64, 32]]), ["1x64-64x32-16x64-64x32"]),
        (groups("group_gemm", gemm_group=[[1], [2]], KN=[3, 4]), ["1x3-3x4", "2x3-3x4"]),
        ({"operator": "sort", "input_shape_list": [[20], [[2, 3, 4]]]}, ["20", "2x3x4"]),
        ({"operator": "gemm", "M/N/K": [[1, 3, 4]]}, ["1x3-3x4"]),
    ],
)
def test_shapes(names, document, expected):
    assert names(document) == [f"{document['operator']}[float32-{shapes}]" for shapes in expected]


def test_cases_dialect(names):
    entry = {"arg_type": "default", "dtype": "half", "batch_size": 2, "dim_size": 8}
    assert names({"cases": [entry | {"k": [1, 2]}]}, "topk.json") == [
        "topk[float16-2x8-k1]",
        "topk[float16-2x8-k2]",
    ]
    assert names({"cases": [entry | {"world_size": 4}]}, "all_to_all.json") == [
        "alltoall[float16-2x8-2x8-group4]"
    ]
    indexed = {"cases": [{"src_batch_size.dst_batch_size": [[6, 3]], "dim_size": 8}]}
    assert names(indexed, "index_add.json") == ["index_add[float32-3x8-6x8]"]
    assert names(indexed, "embedding.json") == ["embedding[float32-6x8-3]"]
    assert names({"cases": [{"K.N": [[3, 4]], "M": 1, "dtype": "tfloat32"}]}, "gemm.json") == [
        "gemm[tfloat32-1x3-3x4]"
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_as_people_save_it(names, encoding):
    text = (
        '{"Operator": "Exp",\r\n"dtype": ["FP32", "torch.bfloat16"], "input_shape_list": [[8.0]]}'
    )
    assert names(text, "a b 数.json", encoding) == ["exp[float32-8]", "exp[bfloat16-8]"]


EXP = {"operator": "exp", "input_shape_list": [[8]]}


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            EXP | {"operator": "sofmax"},
            "at operator: unknown operator 'sofmax'; did you mean 'softmax'",
        ),
        (EXP | {"dtype": ["float32", "bflot16"]}, r"at dtype\[1\]: .* did you mean 'bfloat16'"),
        (EXP | {"dtypes": "half"}, "unknown key 'dtypes'; did you mean 'dtype'"),
        (EXP | {"operator": "gemm"}, r"gemm takes \[\[M, K\], \[K, N\]\]"),
        (EXP | {"input_shape_list": [[8, -1]]}, r"input_shape_list\[0\]: .* above zero, got -1"),
        (EXP | {"input_shape_list": [[1 << 40] * 2]}, "more elements than"),
        (EXP | {"group": 2}, "runs on one device"),
        (EXP | {"dtype": []}, "the list is empty"),
        (EXP | {"MNK_choices": [1]}, "random problems"),
        (groups("add", inputs=[[[1, 2]], [[1]]]), r"they have \[2, 1\] shapes"),
        (groups("gemm", M=1, K=2), "M, K and N once each"),
        (groups("exp", inputs=[[list(range(1, 100))] * 9]), "over 200,000 cases"),
        ({"cases": [{"dim_size": 1}]}, "the file's name"),
        ([1], "expected an object"),
        ('{"operator": "exp", "operator": "sin"}', "appears twice"),
        ('{"group": NaN}', "contains NaN"),
        ('{\n<<<<<<< HEAD\n"a": 1', "line 2 is a git conflict marker"),
        ("version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        pytest.param("[" * 200_000, "it is nested more than 32 deep", id="nested"),
        ('{"a": 1,}', "line 1, column"),
        ("", "is empty"),
    ],
)
def test_bad_files(names, document, message):
    with pytest.raises(InputError, match=rf"work\.json: .*{message}"):
        names(document)


def test_other_argument_types_are_refused(names):
    with pytest.raises(InputError, match="arg_type 'llm'"):
        names({"cases": [{"arg_type": "llm", "batch_size": 1, "dim_size": 1}]}, "exp.json")


@pytest.mark.parametrize("suite", [SUITES[name] for name in ("smoke", "standard", "sweep")])
def test_suites_have_every_operator_and_follow_the_cache(suite):
    small, large = (list(suite.problems(mebibytes << 20)) for mebibytes in (4, 50))
    assert len({problem.operator for problem in small}) == 38
    assert large[0].elements() > small[0].elements()


@pytest.mark.parametrize("on_cpu", [True, False])
def test_the_llm_suite_has_every_operator(on_cpu):
    problems = list(SUITES["llm"].problems(0, on_cpu))
    assert {problem.operator for problem in problems} == {op.name for op in llm.OPERATORS}
    assert not any(Catalogue().find(p.operator, True).lack(p) for p in problems)


HEADS = {"q_head_num.kv_head_num.head_dim": [[4, 2, 8]]}


def test_llm_dialect(names):
    tokens = {"arg_type": "llm", "dtype": "bf16", "num_tokens": [2, 4], "hidden_size": 8}
    batch = {"arg_type": "batch_llm", "q_lens": [3, 1], "cache_lens": [0, 9], "cache_dtype": "int8"}
    ranks = tokens | {"num_tokens": 2, "world_size": 2}
    assert names({"swiglu": [tokens], "flash_attention": [HEADS | batch], "all_reduce": ranks}) == [
        "swiglu[bfloat16-num_tokens2-hidden_size8]",
        "swiglu[bfloat16-num_tokens4-hidden_size8]",
        "flash_attention[bfloat16-prefill-q_head_num4-kv_head_num2-head_dim8-q_lens3x1"
        "-cache_lens0x9-cache_int8]",
        "allreduce[bfloat16-2x8-group2]",
    ]


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (HEADS | {"q_lenn": 1}, "unknown key 'q_lenn'; did you mean 'q_len"),
        ({"q_len": 1}, "needs q_head_num and kv_head_num and head_dim"),
        (HEADS, "needs q_len, or q_lens"),
        (HEADS | {"q_len": 0}, "q_len: expected a whole number"),
        (HEADS | {"q_lens": [1, 2], "cache_lens": [1]}, "q_lens and cache_lens must be equally"),
        (HEADS | {"q_len": 1, "cache_dtype": "int9"}, "cache_dtype: unknown dtype 'int9'"),
        (HEADS | {"q_len": 1, "attn_mode": "decod"}, "attn_mode: unknown mode 'decod'"),
        (HEADS | {"q_len": 1, "arg_type": "default"}, "unknown arg_type"),
    ],
)
def test_a_bad_llm_entry_names_its_file_operator_and_key(names, entry, message):
    with pytest.raises(InputError, match=rf"work\.json: at flash_attention\[0\]: .*{message}"):
        names({"flash_attention": [entry]})

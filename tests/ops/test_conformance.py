"""Against ByteMLPerf's own workloads and rows, in the folder that BYTEMLPERF_DATA names."""

import collections
import json
import os
import re
from pathlib import Path

import pytest

from pytest_devperf.errors import InputError
from pytest_devperf.ops import Catalogue
from pytest_devperf.ops.llm.named import sizes_of
from pytest_devperf.ops.workloads import read_workload, workload_files
from pytest_devperf.records.codec import encode
from pytest_devperf.records.files.vendor_sheet import read_peak_gbps
from pytest_devperf.records.row import measured_row

DATA = Path(os.environ.get("BYTEMLPERF_DATA", ""))
pytestmark = pytest.mark.skipif(not DATA.name, reason="BYTEMLPERF_DATA is not set")


def test_rows():
    examples = json.loads((DATA / "expected-rows.json").read_text())
    assert len(examples) == 112
    for example in examples:
        operator = Catalogue().find(example["operator"])
        problem = operator.problem(example["shapes"], example["dtype"], {}, example["group"])
        seconds = example["latency_us"] / 1e6
        row = measured_row(operator.work(problem), seconds, example["limit_gbps"])
        assert list(row.items()) == list(example["row"].items()), problem.name


def test_expansions():
    found = {}
    for path in workload_files(DATA / "workloads"):
        problems = read_workload(path, Catalogue())
        shapes = encode(list(dict.fromkeys(problem.shapes for problem in problems)))
        found[path.name] = {
            "shapes": len(shapes),
            "cases": len(problems),
            "first": shapes[0],
            "last": shapes[-1],
        }
    assert found == json.loads((DATA / "expected-cases.json").read_text())
    assert sum(file["cases"] for file in found.values()) == 6070


@pytest.mark.parametrize(
    ("folder", "files"), [("workloads-shape-list", 21), ("workloads-cases", 32)]
)
def test_other_dialects(folder, files):
    paths = workload_files(DATA / folder)
    assert len(paths) == files
    for path in paths:
        if "MNK_choices" in path.read_text():
            with pytest.raises(InputError, match="random problems"):
                read_workload(path, Catalogue())
        else:
            assert read_workload(path, Catalogue())


def test_vendor_sheets():
    peaks = {path.stem: read_peak_gbps(path) for path in (DATA / "devices").iterdir()}
    assert (len(peaks), peaks["T4"], peaks["A10-PCIe"]) == (7, 320, 600.2)


def test_llm_case_counts():
    expected, found = json.loads((DATA / "expected-llm-cases.json").read_text()), {}
    for name in expected:
        problems = read_workload(DATA / "workloads-llm" / name, Catalogue())
        found[name] = collections.Counter(p.operator.replace("_", "") for p in problems)
        assert all(re.fullmatch(r"\w+\[[\w.-]+\]", problem.name) for problem in problems)
    assert found == {
        name: {operator.replace("_", ""): count for operator, count in counts.items()}
        for name, counts in expected.items()
    }
    assert sum(counts.total() for counts in found.values()) == 2786


def test_llm_sizes(tmp_path):
    examples = json.loads((DATA / "expected-llm-sizes.json").read_text())
    assert len(examples) == 62
    for example in examples:
        (path := tmp_path / "one.json").write_text(
            json.dumps({example["operator"]: [example["case"]]})
        )
        [problem] = read_workload(path, Catalogue())
        operator = Catalogue().find(example["operator"], named_sizes=True)
        work, (inputs, _) = operator.work(problem), operator.tensors(sizes_of(problem))
        assert {name: [s.dtype, list(s.shape)] for name, s in inputs.items()} == example["inputs"]
        figures = [example[name] for name in ("read_bytes", "write_bytes", "flops")]
        assert [work.read_bytes, work.write_bytes, work.flops] == figures, problem.name

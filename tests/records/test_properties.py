"""Seeded property tests: any input is read or explained, and what we write comes back."""

import contextlib
import json
import math
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pytest_devperf import units
from pytest_devperf.cli import main
from pytest_devperf.errors import InputError
from pytest_devperf.ops import Catalogue
from pytest_devperf.ops.workloads import read_workload
from pytest_devperf.records.files.merging import by_revision, three_way
from pytest_devperf.records.files.reading import parse_json
from pytest_devperf.records.files.tunableop import read_tunableop, write_tunableop
from pytest_devperf.records.files.tuning_table import TUNING, TunedKernel, TuningTable
from pytest_devperf.records.files.writing import safe_name
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.records.readings import Block
from pytest_devperf.verdicts.baselines.store import BASELINES

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"
quick = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)
numbers = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner, max_size=3)
    ),
    max_leaves=5,
)
times = st.floats(1e-8, 1e3).map(units.significant)

WORKLOADS = [
    {"operator": "add", "dtype": ["fp16"], "input_shape_groups": {"inputs": [[[1, 2], [3]]] * 2}},
    {"operator": "gemm", "input_shape_groups": [{"M": [1], "KN": [[2, 3]], "batch_size": [2]}]},
    {"operator": "group_gemm", "input_shape_groups": {"gemm_group": [1], "batch": 2, "KN": [2, 3]}},
    {"operator": "allreduce", "group": [2], "input_shape_list": [[4, 4], [8]]},
    {"operator": "gemm", "M/N/K": [[1, 2, 3]]},
    {"cases": [{"dtype": ["float32"], "batch_size.dim_size": [[4, 16]], "k": [2]}]},
]


@st.composite
def damaged(draw, document):
    """The document with one value somewhere in it replaced or removed."""
    if not (isinstance(document, dict | list) and document) or draw(st.integers(0, 7)) == 7:
        return draw(values)
    copy = document.copy()
    key = draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
    if draw(st.integers(0, 15)) == 15:
        del copy[key]
    else:
        copy[key] = draw(damaged(copy[key]))
    return copy


def sample(name):
    return json.loads((SAMPLES / f"{name}.json").read_text("utf-8"))


@quick
@given(values)
def test_valid_json_is_read_as_python_reads_it(value):
    assert parse_json(json.dumps(value)) == value


@quick
@given(st.text('{}[]":, \n\\01e9-.NaInfity', max_size=30))
def test_any_text_is_read_or_explained(text):
    try:
        value = parse_json(text)
    except InputError as error:
        assert str(error).startswith(("line ", "it is empty"))  # noqa: PT017
    else:
        assert value == json.loads(text)


@quick
@given(st.text(max_size=12) | st.from_regex(r"-?[\d.e]{1,6} ?(%|ms|GiB|mb)?", fullmatch=True))
def test_a_typed_value_is_in_range_or_refused(text):
    for parse in (units.parse_size, units.parse_seconds, units.parse_percent, units.parse_count):
        with contextlib.suppress(InputError):
            assert 0 <= parse(text) < math.inf


@quick
@given(st.sampled_from(WORKLOADS).flatmap(damaged))
def test_a_damaged_workload_is_read_or_explained(tmp_path, document):
    (path := tmp_path / "topk.json").write_text(json.dumps(document))
    try:
        problems = read_workload(path, catalogue := Catalogue())
    except InputError as error:
        assert str(error).startswith(f"{path}: ")  # noqa: PT017
    else:
        assert all(catalogue.find(p.operator).work(p).total_bytes > 0 for p in problems)


@pytest.mark.parametrize("kind", [BASELINES, TUNING], ids=["baselines", "tuning"])
@quick
@given(st.data())
def test_damaged_entries_are_explained_or_survive_a_round_trip(tmp_path, kind, data):
    (path := tmp_path / "file.json").write_text(
        json.dumps(data.draw(damaged(sample(kind.section))))
    )
    try:
        entries = kind.read(path)
    except InputError as error:
        assert str(error).startswith(f"{path}: ")  # noqa: PT017
    else:
        kind.write(path, entries)
        assert kind.read(path) == entries


@quick
@given(st.data())
def test_the_tool_takes_or_explains_a_damaged_record(tmp_path, data):
    whole = SAMPLES / "run-record.json"
    document = sample("run-record")
    document["cases"] = data.draw(damaged(document["cases"]))
    (path := tmp_path / "run.json").write_text(json.dumps(document))
    for command in (["report", path], ["export", path], ["compare", whole, path]):
        assert main(list(map(str, command))) in (0, 1, 2)


names = st.text(st.characters(codec="utf-8"), min_size=1, max_size=8)


@quick
@given(st.lists(st.tuples(names, names, names, st.none() | times), max_size=4))
def test_a_tuning_table_comes_back_or_is_refused(tmp_path_factory, entries):
    folder, table = tmp_path_factory.mktemp("table"), TuningTable({"PT_VERSION": "2.13"})
    for entry in entries:
        table.add(*entry)
    table.save(folder / "table.json")
    assert sorted(map(repr, TuningTable.load(folder / "table.json"))) == sorted(map(repr, table))
    try:
        write_tunableop(table, folder / "table.csv")
    except InputError:
        return
    assert list(read_tunableop(folder / "table.csv")) == list(table)


blocks = st.builds(
    Block,
    st.lists(times, min_size=1, max_size=4).map(tuple),
    st.fixed_dictionaries({"b": times, "a": times}),
    times,
    st.none() | times,
)


@quick
@given(st.lists(st.lists(blocks, min_size=1, max_size=3).map(tuple), min_size=1, max_size=3))
def test_packed_readings_come_back(readings):
    assert list(PackedReadings.decoded(PackedReadings(readings).encoded())) == readings


entries = st.builds(
    TunedKernel, st.just("sum"), st.just(""), st.sampled_from("xyz"), revision=st.integers(0, 2)
)
tables = st.dictionaries(st.sampled_from("abc"), entries)


@quick
@given(tables, tables)
def test_a_merge_with_an_unchanged_side_is_the_other_side(base, side):
    assert three_way(base, [base, side]) == (side, [])


@quick
@given(tables, st.lists(tables, min_size=1, max_size=3))
def test_a_second_merge_changes_nothing_and_no_entry_is_lost(output, shards):
    once, _ = by_revision(output, shards, output_is_a_shard=False)
    assert once.keys() == set(output).union(*shards)
    assert by_revision(once, shards, output_is_a_shard=False)[0] == once


@quick
@given(st.text())
def test_no_name_leads_out_of_its_folder(tmp_path, text):
    assert (tmp_path / safe_name(text)).resolve().parent == tmp_path.resolve()

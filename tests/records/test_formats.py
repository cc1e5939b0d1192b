"""Stored files open whole: as each release wrote them, and as people save them.

The samples in tests/formats stand for files in users' hands. Add to them, and never edit one.
"""

import dataclasses
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_devperf.errors import InputError
from pytest_devperf.records.codec import decode, encode
from pytest_devperf.records.files import schemas
from pytest_devperf.records.files.tuning_table import TUNING, TuningTable
from pytest_devperf.records.files.vendor_sheet import read_peak_gbps
from pytest_devperf.reports import FORMATS, record
from pytest_devperf.verdicts.baselines.store import BASELINES
from pytest_devperf.verdicts.comparing_runs import compared_runs

SAMPLES = Path(__file__).parents[1] / "formats" / "v1"
RELEASES = pytest.mark.parametrize("folder", sorted(SAMPLES.parent.iterdir()), ids=lambda f: f.name)
RESHAPED = {"checks", "observations", "further", "figures"}
KINDS = {"baselines": BASELINES, "tuning": TUNING}


def sample(name, folder=SAMPLES):
    return (folder / f"{name}.json").read_text("utf-8")


def values_in(tree):
    if isinstance(tree, dict | list):
        for value in tree.values() if isinstance(tree, dict) else tree:
            yield from values_in(value)
    else:
        yield tree


def has_values(opened, stored):
    """Flat metrics are now records, without what nothing reads: flags, and kernels' totals."""
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(has_values, opened, stored))
    if not isinstance(stored, dict):
        return not stored or stored is True or stored in set(values_in(opened))
    unread = re.compile(r"^has_changed$|^spread$|\bcode$|^all\w+ in ")
    return all(has_values(opened, own) for key, own in stored.items() if not unread.search(key))


def holds(opened, stored):
    """Later versions may add keys, and lose none but the summary and what a migration drops."""
    if isinstance(stored, dict):
        keys = stored.keys() - {"summary", "devperf method", "retimed", "renamed_from", "outgrown"}
        return all(
            key in opened and (has_values if key in RESHAPED else holds)(opened[key], stored[key])
            for key in keys
        )
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@RELEASES
@pytest.mark.parametrize("name", KINDS)
def test_stored_entries_open_whole(name, folder):
    stored = json.loads(sample(name, folder))
    schemas.validate(name, stored)
    assert stored[name]
    details = stored.get("details", {})
    whole = {key: details.get(key, {}) | entry for key, entry in stored[name].items()}
    assert holds(encode(KINDS[name].read(folder / f"{name}.json")), whole)


def test_a_gpu_targets_flat_metrics_become_records():
    path = SAMPLES.parent / "v2" / "target-baselines.json"
    entries = BASELINES.read(path)
    for key, details in json.loads(path.read_text("utf-8"))["details"].items():
        assert holds(encode(entries[key]), details)
    [code] = entries["test_kernels.py::test_scale"].checks.kernel.machine_code
    assert (code.name, code.count_of("load", 128)) == ("scale", 1)
    [site] = entries["test_model.py::test_reduce"].checks.comm.calls_by_site
    assert (site.operator, site.detail, site.amount) == ("allreduce", "bfloat16", 1)
    assert entries["test_model.py::test_step"].checks.work.next_call.cost_us > 0
    assert entries["test_model.py::test_compiled"].checks.compile.sites[0].kind == "breaks"


def test_a_peak_that_was_stored_only_in_the_trace_is_still_judged():
    for entry in BASELINES.read(SAMPLES / "baselines.json").values():
        assert encode(entry.checks) == {"memory": {"peak_bytes": entry.trace.peak_bytes}}


@RELEASES
def test_a_stored_record_still_judges(folder):
    run = record.read(folder / "run-record.json")
    results = compared_runs(run, run, {}, "itself").results
    steady = [r for r in results if r.measurement and r.baseline.spread_pct < 20]
    assert len(steady) >= 4
    assert {result.verdict for result in steady} == {"pass"}


@RELEASES
@pytest.mark.parametrize("name", ["run-record", "paired-run-record"])
def test_a_stored_record_opens_whole_and_gives_every_format(name, folder, tmp_path):
    stored, run = json.loads(sample(name, folder)), record.read(folder / f"{name}.json")
    schemas.validate("run-record", stored)
    del stored["tool_version"], stored["schema_version"]
    assert holds(record.to_record(run), stored)
    for format_name, kind in FORMATS.items():
        kind.write([run], path := tmp_path / format_name)
        if kind.folder:
            assert any(path.rglob("result-*.json"))
        elif format_name not in ("github", "gitlab"):  # these list only failures
            assert "test_" in path.read_text("utf-8")


def test_a_case_without_findings_gets_one_and_keeps_the_criteria_that_it_failed():
    stored = json.loads(sample("run-record"))
    case = next(case for case in stored["cases"] if case["measurement"])
    case |= {"verdict": "regressed", "reason": "it is 2% at best, below min_utilization=99.5"}
    run = record.from_record(stored | {"cases": [case]})
    [finding] = run.results[0].findings
    assert (finding.verdict, finding.reason) == (case["verdict"], case["reason"])
    [again] = compared_runs(run, run, {}, "itself").results
    assert [f.check for f in again.findings if f.verdict == "regressed"] == ["floor"]


def upper_keys(text):
    fields = (
        "schema_version|baselines|tuning|latency_us|signature|dtypes|kernel|weight|memory|torch"
    )
    return re.sub(rf'"({fields})":', lambda key: key[0].upper(), text)


SAVINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "upper-case keys": lambda text: upper_keys(text).encode(),
    "upper-case values": lambda text: (
        text.replace("exp", "Exp").replace('"cold"', '"Cold"').encode()
    ),
    "FP32": lambda text: text.replace("float32", "FP32").encode(),
    "torch's names": lambda text: text.replace("float32", "torch.float32").encode(),
    "5.0 for 5": lambda text: re.sub(r'(": \d+)([,}])', r"\1.0\2", text).encode(),
    "a scalar for a list": lambda text: re.sub(r": \[([\d.]+)\]", r": \1", text).encode(),
}


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("name", KINDS)
def test_entries_as_people_save_them(name, saving, tmp_path):
    text = sample(name).replace("aten::exp", "aten::EXP")  # torch's own names have one spelling
    (plain := tmp_path / "plain.json").write_text(text, "utf-8")
    (saved := tmp_path / "мои 文件 1.json").write_bytes(SAVINGS[saving](text))
    assert KINDS[name].read(saved) == KINDS[name].read(plain)


def test_a_tuning_table_with_names_in_another_case(tmp_path):
    [stored] = TUNING.read(SAMPLES / "tuning.json").values()
    (tmp_path / "table.json").write_text(sample("tuning").upper().replace("X", "x"))
    entry = TuningTable.load(tmp_path / "table.json").lookup(stored.operator, stored.params)
    assert entry.kernel_among(["mv", "sum"]) == stored.kernel
    assert entry.kernel_among(["mv", "Mv", "sum", "Sum"]) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("value", [2039, 2039.0, "2039 GB/s", [2039]])
def test_a_vendor_sheet_as_people_save_it(encoding, value, tmp_path):
    sheet = json.dumps({"内存参数": {"内存": {"内存带宽(gb/s)": value}}}, ensure_ascii=False)
    (tmp_path / "a sheet.json").write_text(sheet, encoding)
    assert read_peak_gbps(tmp_path / "a sheet.json") == 2039


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r'(?<="latency_us": )[\d.]+', "NaN", "line 6: it contains NaN"),
        (r'(?<="latency_us": )[\d.]+', "1e999", "line 6: it contains 1e999"),
        (r'(?<="processes": )\d+', "9" * 5000, r"line 9: it contains 9+;"),
        ('"processes"', '"Latency_us": 1, "processes"', "'Latency_us' appears twice"),
        (r'(?<="spread_pct": )[\d.]+', "1e300", "spread_pct must be above zero, from 1e-9"),
        (r'(?<="microseconds": )[\d.]+', "5e-324", "microseconds must be above zero, from 1e-9"),
        ('"baselines"', '"baseline"', "did you mean 'baselines'"),
        ('(?=   "processes")', "<<<<<<< HEAD\n", "line 9 is a git conflict marker"),
        (r"(?s).+", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["NaN", "overflow", "digits", "twice", "huge", "tiny", "misspelt", "conflict", "LFS"],
)
def test_what_is_wrong_gets_the_file_the_place_and_the_cause(
    pattern, replacement, message, tmp_path
):
    path = tmp_path / "cpu.json"
    path.write_text(re.sub(pattern, replacement, sample("baselines"), count=1), "utf-8")
    with pytest.raises(InputError, match=rf"cpu\.json: .*{message}"):
        BASELINES.read(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("read_bytes", 10**299),
        ("tolerance_pct", 100),
        ("gbps", 5e-324),
        ("overlap_pct", '"x"'),
        ("winner", "[]"),
        ("elapsed", 2**63),
    ],
    ids=lambda value: f"{value!s:.16}",
)
def test_a_record_with_a_value_that_no_run_gives(key, value, tmp_path):
    text = re.sub(f'"{key}":[^,}}]+', f'"{key}":{value}', sample("run-record"), count=1)
    (tmp_path / "run.json").write_text(text, "utf-8")
    with pytest.raises(InputError, match=r"run\.json: (cases\[\d\]|at \$)"):
        record.read(tmp_path / "run.json")


UNDER_A_CAP = """
import resource, sys
from pathlib import Path
from pytest_devperf.errors import InputError
from pytest_devperf.ops import Catalogue
from pytest_devperf.reports import record
from pytest_devperf.verdicts.baselines.store import BASELINES
from pytest_devperf.ops.workloads import read_workload

readers = {"baselines": BASELINES.read, "record": record.read}
used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (128 << 20),) * 2)
for path in sorted(Path(sys.argv[1]).iterdir()):
    try:
        readers.get(path.stem, lambda path: read_workload(path, Catalogue()))(path)
    except InputError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_past_the_limits_nothing_is_expanded(tmp_path):
    many = list(range(1, 1001))
    documents = {
        "exp": {"cases": [{"batch_size": many, "dim_size": many, "world_size": many}]},
        "sin": {"cases": [{"batch_size": many, "dim_size": many[:100]}] * 100},
        "crossed": {"operator": "exp", "input_shape_groups": {"inputs": [[many] * 9]}},
        "groups": {
            "operator": "group_gemm",
            "input_shape_groups": {"gemm_group": many * 9, "batch": many, "KN": [[8, 8]] * 100},
        },
        "ranks": {
            "operator": "exp",
            "input_shape_groups": {"inputs": [[many, many[:100], *[1] * 9000]]},
        },
    }
    for name, document in documents.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(document))
    (tmp_path / "deep.json").write_text("[" * 4_000_000)
    for name in ("baselines", "record", "large"):
        with (tmp_path / f"{name}.json").open("wb") as file:
            file.truncate(3 << 30)
    refusals = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, tmp_path], text=True)
    assert ["the limit" in line for line in refusals.splitlines()] == [True] * 9


def test_a_lack_of_memory_while_decoding_is_not_blamed_on_the_file():
    @dataclasses.dataclass
    class Large:
        size: int

        def __post_init__(self):
            raise MemoryError

    with pytest.raises(MemoryError):
        decode(dict[str, Large], {"a": {"size": 1}})

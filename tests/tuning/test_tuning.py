import concurrent.futures
import csv
import json
import logging
import random
import subprocess
import sys

import pytest
import torch
from measuring import Log
from virtual_machine import VirtualCpu, spend

from pytest_devperf import devices
from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.cli import main
from pytest_devperf.errors import CaseError, InputError
from pytest_devperf.records.files import schemas
from pytest_devperf.tuning import (
    TuneSettings,
    TuningTable,
    current_validators,
    params_signature,
    read_tunableop,
    register_validator,
    signature,
    tuned,
    write_tunableop,
)
from pytest_devperf.tuning.race import race

X = torch.rand(64, 64)


def taking(microseconds, fn=torch.exp, noise=0.0, seed=0):
    rng = random.Random(seed)

    def candidate(*args, **kwargs):
        spend(microseconds * rng.lognormvariate(0, noise))
        return fn(*args, **kwargs)

    return candidate


def run(candidates, *args, incumbent=None, settings=None, device=None, **kwargs):
    conditions = Conditions(device or VirtualCpu(torch.device("cpu"), 1), CaseOptions())
    call = Call(print, args or (X,), kwargs)
    return race(candidates, call, conditions, TuneSettings(**settings or {}), incumbent)


def raising(error):
    def candidate(x):
        raise error

    return candidate


def test_the_fastest_correct_candidate_wins():
    tuning = run(
        {
            "reference": taking(900),
            "raises": raising(KeyError("mine")),
            "lacking": raising(NotImplementedError()),
            "wrong": taking(1, torch.sin),
            "writes nothing": taking(1, torch.empty_like),
            "spoils its input": taking(1, torch.Tensor.exp_),
            "fast": taking(300),
        }
    )
    assert tuning.winner == "fast"
    statuses = [candidate.status for candidate in tuning.candidates.values()]
    assert statuses == ["ok", "failed", "unsupported", "failed", "failed", "failed", "ok"]
    assert tuning.candidates["reference"].reason == "200.0% slower than fast after 4 turns"


def test_an_output_buffer_that_is_already_right_proves_nothing():
    out = X.exp()
    tuning = run({"real": taking(500), "lazy": taking(1, lambda x, out: out)}, X, out=out)
    assert tuning.winner == "real"
    assert torch.equal(out, X.exp())


def test_the_check_can_be_loosened_or_switched_off():
    candidates = {"exact": taking(500), "rough": taking(300, lambda x: x.exp() * 1.01)}
    settings = [{}, {"tolerance": 0.02}, {"check": False}]
    assert [run(candidates, settings=s).winner for s in settings] == ["exact", "rough", "rough"]


def test_without_a_reference_there_is_no_winner():
    with pytest.raises(CaseError, match="the first, 'a', is the reference, and it raised KeyError"):
        run({"a": raising(KeyError()), "b": torch.exp})


def test_in_noise_the_best_is_found_and_clear_losers_leave_early():
    for seed in range(10):
        times = [1100, 1000, 1100, 1200, 3000]
        tuning = run(
            {str(i): taking(t, noise=0.05, seed=9 * seed + i) for i, t in enumerate(times)}
        )
        assert tuning.winner == "1"
        assert tuning.candidates["4"].turns == 4


def test_a_stored_winner_yields_only_beyond_the_noise():
    assert run({"old": taking(1020), "new": taking(1000)}, incumbent="old").winner == "old"
    assert run({"old": taking(1100), "new": taking(1000)}, incumbent="old").winner == "new"


def test_a_candidate_that_remembers_results_by_address_cannot_win():
    seen = {}

    def remembering(x):
        if x.data_ptr() not in seen:
            seen[x.data_ptr()] = x.exp()
        spend(10)
        return seen[x.data_ptr()]

    tuning = run({"honest": taking(1000), "remembering": remembering})
    assert (tuning.winner, tuning.candidates["remembering"].status) == ("honest", "failed")


def test_a_candidate_that_stops_doing_the_work_cannot_win():
    log = Log()

    def tiring(x):
        log.add(1)
        return taking(1000)(x) if len(log.all) < 12 else torch.zeros_like(x)

    tuning = run({"slow": taking(2000), "tiring": tiring, "quick": taking(1000)})
    assert (tuning.winner, tuning.candidates["tiring"].status) == ("quick", "failed")
    assert tuning.candidates["tiring"].reason.startswith("after the race, wrong output")


def test_a_candidate_gains_nothing_by_remembering_results_by_content():
    known = {}

    def remembering(x):
        key = float(x[0, 0])
        spend(10)
        if key not in known:
            known[key] = taking(2000)(x)
        return known[key]

    assert run({"honest": taking(1000), "remembering": remembering}).winner == "honest"


def test_candidates_that_draw_get_the_same_random_numbers():
    generator = torch.Generator().manual_seed(0)

    def noisy(x):
        return x + torch.rand(x.shape) + torch.rand(x.shape, generator=generator)

    states = torch.get_rng_state(), generator.get_state()
    assert run({"slow": taking(2000, noisy), "quick": taking(1000, noisy)}).winner == "quick"
    assert all(map(torch.equal, states, (torch.get_rng_state(), generator.get_state())))


def test_limits_rotation_and_the_instruction_cache():
    def turns(**settings):
        twins = {name: taking(1000, noise=0.3, seed=len(name)) for name in ("a", "bb")}
        return run(twins, settings=settings).candidates["a"].turns

    assert (turns(tuning_iterations=2), turns(tuning_ms=0.1)) == (2, 1)

    def copies(size):
        log = Log()
        pointers = log.all
        device, flushes = VirtualCpu(torch.device("cpu"), 1), []
        device.flush_instruction_cache = lambda: flushes.append(1)
        settings = {"rotating_bytes": size, "warmup_iterations": 1}
        run(
            {"a": taking(300, lambda x: log.add(x.data_ptr()) or x)},
            settings=settings,
            device=device,
        )
        assert len(flushes) == len(pointers) - 4  # all but the checks and the first call
        return len(set(pointers[4:]))

    assert (copies(0), copies(3 * X.nbytes)) == (1, 3)


def test_the_signature_has_shapes_strides_and_dtypes():
    described = params_signature(X[:8].t(), [X[0].half()], 3, 0.5, mode="a,b")
    assert described == "float32[64x8/1x64] float16[64/1] 3 float mode='a;b'"


def test_tables(tmp_path):
    first, second = TuningTable({"PT_VERSION": "1"}), TuningTable()
    first.add("op", "small", "a", 0.5)
    first.add("op", "gone", "a")
    second.add("op", "small", "b")
    second.add("op", "large", "b")
    first.merge(second)
    first.save(path := tmp_path / "table.json")
    first.delete("op", "gone")
    first.save(path)
    schemas.validate("tuning", json.loads(path.read_text()))
    assert [(e.params, e.kernel) for e in TuningTable.load(path)] == [
        ("large", "b"),
        ("small", "a"),
    ]
    assert TuningTable.load(path).lookup("op", "small") == first.lookup("op", "small")


def test_writers_in_threads_and_processes_lose_nothing(tmp_path):
    script = (
        "import sys; from pytest_devperf.records.files.tuning_table import TuningTable as T\n"
        "_, path, name = sys.argv\n"
        "for i in range(10): t = T.load(path); t.add(name, str(i), 'k'); t.save(path)"
    )
    path, shared = tmp_path / "table.json", TuningTable()
    writers = [subprocess.Popen([sys.executable, "-c", script, path, name]) for name in "ab"]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: (shared.add("c", str(i), "k"), shared.save(path)), range(10)))
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len(TuningTable.load(path)) == 30


CSV = """\
Validator,PT_VERSION,2.6.0
Validator,GCN_ARCH_NAME,gfx942:sramecc+:xnack-
GemmTunableOp_float_NT,nt_64_32_16,Gemm_Hipblaslt_7,0.0312457
GemmTunableOp_Half_NN,nn_8_8_8,Default,1.5e-05
GemmTunableOp_float_NT,nt_1_2_3,Gemm_Rocblas_-3
"""


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_tunableop_round_trip(tmp_path, encoding, newline):
    (tmp_path / "results0.csv").write_text(CSV, encoding, newline=newline)
    table = read_tunableop(tmp_path / "results.csv", ordinal=0)
    assert table.lookup("GemmTunableOp_Half_NN", "nn_8_8_8").milliseconds == 1.5e-5
    write_tunableop(table, tmp_path / "gpu%d-out.csv", ordinal=3)
    assert (tmp_path / "gpu3-out.csv").read_text() == CSV


def test_tunableop_with_its_blas_log(tmp_path):
    log = ",BLAS_PARAMS: - { function: matmul, M: 8, N: 8, transA: N }"
    untimed = "GemmTunableOp_Half_TN,tn_{}_8_8,Default,inf"
    lines = [line + log * (not line.startswith("Validator")) for line in CSV.splitlines()]
    lines += [untimed.format(1), untimed.format(2) + log]
    (tmp_path / "logged.csv").write_text("\n".join(lines))
    read_tunableop(tmp_path / "logged.csv").save(tmp_path / "table.json")
    write_tunableop(TuningTable.load(tmp_path / "table.json"), tmp_path / "out.csv")
    assert sorted((tmp_path / "out.csv").read_text().splitlines()) == sorted(lines)


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
@pytest.mark.parametrize("decimal_mark", [".", ","])
def test_tunableop_as_a_spreadsheet_saves_it(tmp_path, separator, quoting, decimal_mark):
    rows = [[*line.split(","), ""][:4] for line in CSV.splitlines()]
    with (tmp_path / "saved.csv").open("w", newline="") as file:
        file.write(f"sep={separator}\n" * (quoting == csv.QUOTE_ALL))
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([*row[:3], row[3].replace(".", decimal_mark)] for row in rows)
    write_tunableop(read_tunableop(tmp_path / "saved.csv"), tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == CSV


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV.partition("\n")[2], "no line 'Validator,PT_VERSION"),
        (CSV + "op,params\n", "line 6: expected operator"),
        (CSV + "op,params,kernel,nan\n", "line 6"),
        (CSV + 'op,"params,kernel\n', "line 6: .*check its quotes"),
        (CSV.replace(",", "|"), "separate"),
        (CSV + "<<<<<<< HEAD\n", "conflict marker"),
    ],
)
def test_damaged_csv(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InputError, match=rf"t\.csv: .*{message}"):
        read_tunableop(tmp_path / "t.csv")


def test_merge(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "0.csv").write_text(CSV)
    (tmp_path / "1.csv").write_text(CSV.replace("Default", "Other").replace("nt_1_2_3", "nt_4_5_6"))
    (tmp_path / "2.csv").write_text(CSV.replace("2.6.0", "2.7.0").replace("nt_1_2_3", "nt_7_8_9"))
    assert main(["merge", "0.csv", "1.csv", "-o", "all.csv"]) == 0
    merged = (tmp_path / "all.csv").read_text()
    assert merged == CSV + "GemmTunableOp_float_NT,nt_4_5_6,Gemm_Rocblas_-3\n"
    assert main(["merge", "2.csv", "-o", "all.csv"]) == 2
    assert "PT_VERSION=2.7.0, and here PT_VERSION=2.6.0" in capsys.readouterr().err
    assert (tmp_path / "all.csv").read_text() == merged
    assert main(["merge", "all.csv", "2.csv", "-o", "all.json"]) == 0
    assert len(TuningTable.load("all.json")) == 5


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setitem(devices.BACKENDS, "cpu", VirtualCpu)
    monkeypatch.setattr(signature, "_REGISTERED", {})
    table = TuningTable(current_validators("Virtual"))
    table.add("op", params_signature(X), "b")
    table.add("op", params_signature(X[0]), "renamed")
    table.save(path := tmp_path / "table.json")
    return path


NAMES = {"a": lambda x: "a", "b": lambda x: "b"}


def test_dispatch(stored, caplog, monkeypatch):
    fn = tuned(NAMES, stored, operator="op")
    assert [fn(X), fn(X.clone()), fn(X.t()), fn(X.double()), fn(X[0]), fn(X[0])] == [*"bbaaaa"]
    [warning] = [record for record in caplog.records if record.levelno == logging.WARNING]
    assert "'renamed' is no candidate" in warning.getMessage()
    assert tuned(NAMES, stored, operator="op", enabled=False)(X) == "a"
    monkeypatch.setenv("DEVPERF_TUNING", "0")
    assert tuned(NAMES, stored, operator="op")(X) == "a"


def test_a_validator_mismatch_is_named_and_can_be_allowed(stored, caplog):
    register_validator("MY_LIBRARY", lambda: 2)
    assert tuned(NAMES, stored, operator="op")(X) == "a"
    assert "MY_LIBRARY=None, and here MY_LIBRARY=2" in caplog.text
    assert tuned(NAMES, stored, operator="op", allow=["MY_LIBRARY"])(X) == "b"


def test_a_damaged_table_means_the_default(stored, caplog):
    stored.write_text("{")
    assert tuned(NAMES, stored, operator="op", tune_on_miss=True)(X) == "a"
    assert "table.json: line 1" in caplog.text


def test_production_tunes_on_a_miss_writes_at_exit_and_never_imports_pytest(tmp_path):
    script = """
import sys, torch
from pytest_devperf import tuned
fn = tuned({"right": lambda x: x.add_(1), "other": lambda x: x.add_(2)}, "tables",
           operator="op", tune_on_miss=True, write_at_exit=True)
assert (fn(torch.zeros(8)) == 1).all() and "pytest" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    [path] = (tmp_path / "tables/tuning").iterdir()
    assert [entry.kernel for entry in TuningTable.load(path)] == ["right"]

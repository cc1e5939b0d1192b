"""Our own time and memory in very large runs, with the measuring and pytest left out."""

import collections
import concurrent.futures
import contextlib
import json
import multiprocessing
import resource
import shutil
import time

from pytest_devperf.ops import Catalogue
from pytest_devperf.ops.workloads import read_workload
from pytest_devperf.reports import FORMATS, terminal
from pytest_devperf.stats.fitting import fit_baseline
from pytest_devperf.verdicts.baselines.store import BaselineStore
from pytest_devperf.verdicts.baselines.update import accept, propose

from . import made_up


def _write_workloads(folder, cases):
    rows = list(range(1, cases // 100 + 1))
    sizes = {"batch_size": rows, "dim_size": [256 * n for n in range(1, 11)]}
    for operator in ("exp", "softmax", "layernorm", "reduce_sum", "gemm"):
        axes = {"M": rows, "K": sizes["dim_size"], "N": 512} if operator == "gemm" else sizes
        entry = {**axes, "dtype": ["float32", "bfloat16"]}
        (folder / f"{operator}.json").write_text(json.dumps({"cases": [entry]}))


def _collected(folder):
    catalogue = Catalogue()
    problems = (p for path in sorted(folder.glob("*.json")) for p in read_workload(path, catalogue))
    return [(problem.name, catalogue.find(problem.operator).work(problem)) for problem in problems]


def _in_five_processes(result):
    first = result.measurement
    readings = [*first.readings, *made_up.readings(first.description.call_seconds, 4)]
    return result.with_readings(readings)


def _run(folder, update):
    """A run that writes every report. Of the stored cases, every tenth has become slower."""
    seconds = collections.Counter()

    @contextlib.contextmanager
    def timed(phase):
        start = time.perf_counter()
        yield
        seconds[phase] += time.perf_counter() - start

    def peak_mib():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

    store, results, at_start = BaselineStore(folder / "baselines"), [], peak_mib()
    with timed("collecting"):
        cases = _collected(folder)
    with timed("loading"):
        stored = store.entries(made_up.DEVICE_CLASS)
    for index, (name, work) in enumerate(cases):
        baseline = stored.get(f"workload::{name}")
        result = made_up.result(name, work, baseline, 1.5 if baseline and index % 10 == 0 else 1)
        results.append(_in_five_processes(result) if update else result)
    if update:
        with timed("updating"):
            results = accept(store, propose(results, drops=True), 0)
    with timed("reporting"):
        run = made_up.run(results)
        list(terminal.summary(run))
        for name, kind in FORMATS.items():
            if kind.option:
                kind.write([run], folder / "reports" / name)
    phases = ", ".join(f"{phase} {spent:.1f}" for phase, spent in seconds.items())
    return f"{seconds.total():.1f} s ({phases}), {peak_mib() - at_start} MiB"


def scale(folder):
    fresh = multiprocessing.get_context("spawn")  # so that each has its own peak of memory
    for cases in (6_000, 60_000):
        (project := folder / str(cases)).mkdir()
        _write_workloads(project, cases)
        for which in ("first update", "gate", "second update"):
            with concurrent.futures.ProcessPoolExecutor(1, fresh) as pool:
                figures = pool.submit(_run, project, update=which != "gate").result()
            yield f"{cases:,} cases, {which}: {figures}"


def html(folder):
    from playwright.sync_api import sync_playwright

    _write_workloads(folder, 6_000)
    results = []
    for name, work in _collected(folder):
        first = made_up.result(name, work)
        results.append(made_up.result(name, work, fit_baseline(first.measurement, first.limit)))
    start = time.perf_counter()
    FORMATS["html"].write([made_up.run(results)], path := folder / "report.html")
    yield f"6,000 cases: {path.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s"
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_content("<p>The browser's own start, with its fonts, is left out.")
        page.screenshot()
        start = time.perf_counter()
        page.goto(path.as_uri(), wait_until="commit")
        page.wait_for_selector(".scatterlayer .point")
        chart = time.perf_counter() - start
        verdicts = page.evaluate("performance.getEntriesByType('navigation')[0].loadEventEnd") / 1e3
        yield f"the verdicts show in {verdicts:.1f} s, and the first chart in {chart:.1f} s"


BENCHMARKS = (scale, html)

"""The HTML report, in a real browser with no network."""

import dataclasses
import shutil

import pytest
import synthetic
from gpu_projects import H100
from playwright.sync_api import expect, sync_playwright

from pytest_devperf.cli import main
from pytest_devperf.records.row import Work
from pytest_devperf.reports import FORMATS, record

HOSTILE = "</script><img src=x onerror=alert(1)><a href='x'>$title</a><!--"
CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="it needs chromium on the PATH")


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. Any error, dialog or request for another file fails the test."""
    context, surprises = browser.new_context(offline=True), []
    page = context.new_page()
    page.on("pageerror", surprises.append)
    page.on("dialog", surprises.append)
    page.on("console", lambda message: message.type == "error" and surprises.append(message.text))
    page.on("request", lambda request: request.is_navigation_request() or surprises.append(request))

    def opened(*runs, path=tmp_path / "report.html"):
        if runs:
            FORMATS["html"].write(runs, path)
        page.goto(path.as_uri())
        return page

    yield opened
    context.close()
    assert surprises == []


def chart(page, title):
    found = page.get_by_role("img", name=title, exact=True)
    found.scroll_into_view_if_needed()
    return found


def test_verdicts_come_first_and_can_be_sorted_filtered_and_paged(show):
    cases = [synthetic.result(f"fine{n}", 1 + n / 10, verdict="pass") for n in range(60)]
    slow = synthetic.result("slow", 3, verdict="regressed", reason="new: aten::clone")
    broken = synthetic.result("broken", verdict="error", measurement=None)
    page = show(synthetic.run(*cases, slow, broken))
    names = page.locator("button.name")
    expect(page.locator("h1")).to_have_text("devperf: 1 case regressed, 1 error")
    assert names.all_inner_texts()[:2] == ["broken", "slow"]
    page.get_by_role("button", name="Next").click()
    expect(names).to_have_count(12)
    page.get_by_role("button", name="latency").click()
    expect(names.first).to_have_text("fine0")
    page.get_by_role("searchbox").fill("CLONE")
    expect(names).to_have_text(["slow"])
    page.get_by_role("searchbox").fill("")
    page.get_by_role("button", name="1 error").click()
    expect(names).to_have_text(["broken"])


def test_a_real_runs_charts(show, project):
    project.write("""
        from pytest_devperf import Step

        def test_kernel(devperf):
            devperf.configure(flops=1 << 20)
            devperf(kernel, X)

        def test_race(devperf):
            devperf.tune({"slow": steady, "quick": lambda x: steady(x, 100), "bad": abs}, X)

        def test_pipeline(devperf):
            devperf.pipeline([Step(steady, reads="x", writes="y", stream="side")], {"x": X})
    """)
    project.run("--devperf-update")
    project.run("--devperf-html=report.html", SLOWDOWN=0.5)
    page = show(path=project.path / "report.html")
    expect(chart(page, "Samples against the baseline")).to_contain_text("10% drop")
    expect(chart(page, "Utilization against size").locator(".scatterlayer .point")).to_have_count(3)
    expect(chart(page, "Roofline")).to_contain_text("memory limit, 10 GB/s")
    page.get_by_role("button", name="test_race").click()
    expect(chart(page, "Tuning race")).to_contain_text("★ wins, 100 µs")
    page.get_by_role("button", name="test_pipeline").click()
    expect(chart(page, "Pipeline timeline")).to_contain_text("side")


def test_both_predicted_timelines_are_drawn(show, gpu):
    gpu.write(
        """
        def test_product(devperf):
            x = torch.randn(8192, 8192, device="cuda")
            devperf(lambda: x[: int(os.environ["ROWS"])] @ x)
    """,
        header="import os, torch\n",
    )
    gpu.run(H100, "--devperf-update", ROWS=4096)
    gpu.run(H100, "--devperf-html=report.html", ROWS=8192)
    page = show(path=gpu.path / "report.html")
    expect(page.get_by_role("cell", name="ms (predicted)", exact=False).first).to_be_visible()
    timeline = chart(page, "Predicted timeline")
    expect(timeline).to_contain_text("now: compute")
    expect(timeline).to_contain_text("before: compute")


def test_bus_bandwidth_and_history(show):
    def run(day):
        works = (Work("allreduce", "float32", (), 1 << 20, group=n, bus_factor=1) for n in (2, 4))
        return synthetic.run(
            *(synthetic.result(f"on{w.group}", day, work=w) for w in works), day=day
        )

    page = show(run(1), run(2), run(3))
    expect(chart(page, "History").locator(".scatterlayer .point")).to_have_count(3)
    legend = chart(page, "Bus bandwidth against message size").locator(".legendtext")
    expect(legend).to_have_text(["allreduce, 2 ranks", "allreduce, 4 ranks"])


def test_users_text_stays_text(show):
    work = dataclasses.replace(synthetic.DESCRIPTION.work, operator=HOSTILE)
    case = synthetic.result(HOSTILE, work=work, reason=HOSTILE, notes=(HOSTILE,))
    page = show(synthetic.run(case, device=HOSTILE))
    expect(page.locator("button.name")).to_have_text(HOSTILE)
    expect(chart(page, "Utilization against size").locator(".legendtext")).to_have_text(HOSTILE)
    expect(page.locator("img, a")).to_have_count(0)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_verdict_is_legible(show, scheme):
    verdicts = "error", "regressed", "inconclusive", "new", "improved", "pass", "skipped"
    page = show(synthetic.run(*(synthetic.result(name, verdict=name) for name in verdicts)))
    page.emulate_media(color_scheme=scheme)

    def luminance(locator, part):
        colour = locator.evaluate(f"node => getComputedStyle(node).{part}")
        channels = ((int(value) / 255 + 0.055) / 1.055 for value in colour[4:-1].split(","))
        return sum(w * c**2.4 for w, c in zip((0.2126, 0.7152, 0.0722), channels, strict=True))

    background = luminance(page.locator("body"), "backgroundColor")
    assert (background < 0.5) == (scheme == "dark")
    for verdict in verdicts:
        cell = page.locator(f"td.{verdict}")
        expect(cell).to_contain_text(verdict)
        darker, lighter = sorted([background, luminance(cell, "color")])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5


def test_a_run_without_cases(show):
    expect(show(synthetic.run()).locator("#pages")).to_have_text("No case matches.")


def test_a_failure_opens_to_the_module_that_got_slower(show, project):
    source = """
        class Layer(torch.nn.Module):
            def __init__(self, repeats):
                super().__init__()
                self.repeats = repeats

            def forward(self, x):
                for _ in range(self.repeats):
                    x = steady(x, 100)
                return x

        def test_it(devperf):
            repeats = 5, 5 * int(os.environ.get("REPEATS", 1)), 5
            devperf(torch.nn.Sequential(*map(Layer, repeats)), X)
    """
    project.write(source)
    project.run("--devperf-update", process="forked", WHERE=1)
    project.run("--devperf-html=report.html", process="forked", WHERE=1, REPEATS=6)
    page = show(path=project.path / "report.html")
    if not page.locator(".where").count():
        page.locator("button.name").click()
    expect(page.locator(".where details[open] > summary .name")).to_have_text(["Sequential", "1"])


def test_a_history_shows_its_findings_and_a_chart_for_each_case(show, tmp_path):
    for day in range(1, 11):
        cases = synthetic.result(HOSTILE, 1 + (day > 5)), synthetic.result("steady")
        (tmp_path / f"{day}.json").write_text(
            "".join(record.render([synthetic.run(*cases, day=day)]))
        )
    assert main(["history", str(tmp_path), f"--html={tmp_path / 'history.html'}"]) == 0
    page = show(path=tmp_path / "history.html")
    expect(page.locator("#findings")).to_contain_text(HOSTILE)
    expect(chart(page, "steady").locator(".scatterlayer .point")).to_have_count(10)
    page.get_by_role("searchbox").fill("stead")
    expect(page.locator("#count")).to_have_text("1 of 1 cases")

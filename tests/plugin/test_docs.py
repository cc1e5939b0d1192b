"""The examples in the docs run, and the reference is whole."""

import re
from pathlib import Path

import pytest
import releases

from pytest_devperf.ops import BUILT_IN
from pytest_devperf.runner.settings import OPTIONS

ROOT = Path(__file__).parents[2]
PAGES = {
    page.name: examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (examples := re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, marks=releases.shards_on_a_cpu) if p == "models.md" else p for p in PAGES],
)
def test_examples(project, page):
    for number, source in enumerate(PAGES[page]):
        name = "conftest.py" if source.startswith("# conftest.py") else f"test_{number}.py"
        project.write(source, name, header="")
    result = project.run(
        "--devperf-max-time=0.02", "--devperf-link-peak=1", "-Wignore::FutureWarning"
    )
    assert (result.ret, set(result.verdicts)) == (0, {"new"})


def test_the_reference_has_every_option_and_operator():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    names = [option.flag for option in OPTIONS] + [operator.name for operator in BUILT_IN]
    assert [name for name in names if not re.search(f"`{name}[`=]", reference)] == []


def anchors_in(page):
    titles = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text("utf-8")):
            linked = page.parent / file if file else page
            if not linked.exists() or (anchor and anchor not in anchors_in(linked)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_architecture_names_real_files_and_every_package():
    package = ROOT / "pytest_devperf"
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    folders = [each.parent.name for each in package.glob("*/__init__.py")]
    paths = re.findall(rf"`((?:{'|'.join(folders)})/[\w/.]*)`", page)
    assert [path for path in paths if not (package / path).exists()] == []
    assert [folder for folder in folders if f"`{folder}`" not in page] == []

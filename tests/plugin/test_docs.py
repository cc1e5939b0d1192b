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

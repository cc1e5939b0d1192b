"""The Markdown summary, as a CommonMark parser with GitHub's tables reads it."""

import dataclasses
import html
import re

import pytest
from markdown_it import MarkdownIt
from synthetic import result, run

from pytest_devperf.records.finding import Finding
from pytest_devperf.reports import FORMATS


def markdown(made):
    return "".join(FORMATS["markdown"].render([made]))


@pytest.mark.parametrize(
    "text",
    [
        "test_a.py::test_b[1-2]",
        "a|b\\|c",
        "<img src=x onerror=alert(1)></details>",
        "`code` **bold** _it_ ~~gone~~ $x$ &amp;",
        "[link](https://example.org) ![picture](x) @someone #12",
        "ends with \\",
    ],
)
def test_users_text_stays_text(text):
    case = result(text, verdict="regressed", reason=text, notes=(text,))
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown(run(case)))
    name = re.search("<code>(.*?)</code>", page)[1]
    reason = re.search("<li>(.*?)</li>", page)[1]
    assert html.unescape(name) == html.unescape(reason).replace("\u200b", "") == text
    assert not re.search(r"@\w|#\d|://", html.unescape(reason))
    plain = {"h3", "p", "strong", "code", "ul", "li", "br"}
    assert set(re.findall(r"</?(\w+)", page)) <= plain


def test_it_fits_a_comment_and_the_worst_come_first():
    one = result("k")
    cases = [
        dataclasses.replace(
            one,
            id=f"case{n} " + "界|" * 300,
            findings=(
                Finding("time", ("pass", "regressed")[n % 2], "<" * 1000, {"change_pct": -n / 100}),
            ),
            notes=(f"{n}" + "&" * 1000,),
        )
        for n in range(2000)
    ]
    text = markdown(run(*cases))
    assert len(text.encode()) <= 65_000
    assert "1,000 cases regressed" in text
    assert re.search(r"case\d+", text)[0] == "case1999"
    assert re.search(r"\.\.\. and 9\d\d more", text)

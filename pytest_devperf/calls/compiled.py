"""What torch.compile has made of the code that a call runs."""

import collections
import re
from collections.abc import Iterator
from types import CodeType

from ..compat import torch_internals
from ..records.metrics import CompileMetrics, Occurrence
from ..records.source import Line
from .frames import Frame, is_users

_RESUMED = re.compile(r"resume_in_\w+_at_(\d+)")


def compile_metrics(frames: list[Frame], unstable: str) -> CompileMetrics:
    """`unstable` is the guard that fails once the call's state runs on, if one does."""
    originals = {}
    versions = collections.defaultdict(list)
    for version, original in torch_internals.compiled_versions():
        originals[id(version)] = original
        versions[id(original)].append(version)
    compiled = [frame.code for frame in frames if id(frame.code) in originals]
    eager = [
        frame.code
        for frame in frames
        if id(frame.code) not in originals
        and _fell_back(frame, originals, id(frame.code) in versions)
    ]
    functions = {id(code): code for code in (*(originals[id(c)] for c in compiled), *eager)}
    used = {code: versions[key] for key, code in functions.items() if key in versions}
    breaks = dict(filter(None, (_graph_break(frame.code) for frame in frames)))
    recompiles = sum(len(own) - 1 for own in used.values())
    if unstable:
        recompiles += 1
    return CompileMetrics(
        graphs=sum(map(torch_internals.runs_a_graph, compiled)),
        breaks=len(breaks),
        recompiles=recompiles,
        eager=sum(not _RESUMED.search(code.co_name) for code in eager),
        sites=tuple(_sites(breaks, eager, used, unstable)),
    )


def _sites(
    breaks: dict[Line, str],
    eager: list[CodeType],
    versions: dict[CodeType, list[CodeType]],
    unstable: str,
) -> Iterator[Occurrence]:
    for line, why in breaks.items():
        yield Occurrence("breaks", line.text, 1, f"{line} ({why})")
    for code in eager:
        why = _headline(torch_internals.why_not_compiled(code, code in versions))
        yield Occurrence("eager", code.co_name, 1, f"{_named(code)} ({why})")
    for code, own in versions.items():
        if len(own) > 1:
            guard = _headline(torch_internals.failed_guard(code))
            yield Occurrence("recompiles", code.co_name, len(own) - 1, f"{_named(code)} ({guard})")
    if unstable:
        description = f"the next call ({_headline(unstable)})"
        yield Occurrence("recompiles", "as state moves on", 1, description)


def _fell_back(frame: Frame, originals: dict[int, CodeType], has_versions: bool) -> bool:
    """Whether torch.compile was asked to compile this code, which ran as it is."""
    if not is_users(frame.code.co_filename):
        return False
    for caller in frame.callers:
        if id(caller) in torch_internals.compile_wrappers():
            return True
        if id(caller) in originals:
            return has_versions
        if is_users(caller.co_filename):
            break
    return False


def _graph_break(code: CodeType) -> tuple[Line, str] | None:
    """After a break, torch goes on in a function that it names after the line."""
    resumed = _RESUMED.search(code.co_name)
    if not resumed:
        return None
    file, number, reason = torch_internals.graph_break_at(code.co_filename, int(resumed[1]))
    return Line(file, number), _headline(reason)


def _named(code: CodeType) -> str:
    return f"{code.co_name} at {Line(code.co_filename, code.co_firstlineno)}"


def _headline(reason: str) -> str:
    """Without torch's numbering of frames, and without the source that it quotes after a guard."""
    line = re.sub(r"^(- )?\d+/\d+: |\s+# .*", "", reason.strip().partition("\n")[0])
    return line[:160] or "no reason given"

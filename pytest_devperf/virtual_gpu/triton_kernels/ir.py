"""Reading the text of Triton's IR."""

import functools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...compat.machine_code import SourceLines

_LOCATION = re.compile(r" ?loc\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_STRING = re.compile(r'(?<= )"(?:[^"\\]|\\.)*"(?!\()')  # but not a statement's name in quotes
_ATTRIBUTES = re.compile(r"<?\{[^{}]*\}>?")
_VALUE = re.compile(r"%[\w.$-]+(?:#\d+)?")
_STATEMENT = re.compile(r'(?:(%.*?) = )?"?([a-z_]+\.[\w.]+)"?(.*)')
_TYPE = re.compile(r"(?<![\w#])((?:\d+x)*)(!tt\.ptr<)?(bf16|f\d+(?:E\dM\d\w*)?|[us]?i\d+)\b")


class IrType(NamedTuple):
    shape: tuple[int, ...]
    element: str  # for pointers, what they point to
    is_pointer: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def item_bytes(self) -> int:
        return math.ceil(int(re.findall(r"\d+", self.element)[0]) / 8)

    @property
    def is_float(self) -> bool:
        return "f" in self.element and not self.is_pointer


@dataclass(eq=False)
class IrBlock:
    arguments: list[str] = field(default_factory=list)
    statements: list["Statement"] = field(default_factory=list)

    def walk(self) -> Iterator["Statement"]:
        for statement in self.statements:
            yield statement
            for region in statement.regions:
                for block in region.values():
                    yield from block.walk()


Region = dict[str, IrBlock]  # by label; it starts at its first


@dataclass(eq=False)
class Statement:
    name: str
    results: list[str]
    operands: list[str]
    text: str
    types: list[IrType]  # as they are written, so a result's comes last
    line: str  # in the kernel's source
    regions: list[Region] = field(default_factory=list)

    def number(self, attribute: str) -> int:
        return int(re.findall(rf"\b{attribute} = (-?\d+)", self.text)[0])

    @functools.cached_property
    def keyword(self) -> str:
        """The word after its name, such as the kind of a comparison."""
        return self.text.split()[0].rstrip(",")


class IrFunction(NamedTuple):
    parameters: list[tuple[str, str]]  # each has a name, and the text of its type
    body: Region


def entry_of(region: Region) -> IrBlock:
    return next(iter(region.values()))


def functions_of(ir: str) -> dict[str, IrFunction]:
    """By name. The kernel's own comes first."""
    sources = SourceLines(ir)
    functions = {}
    lines = iter(ir.splitlines())
    for line in lines:
        found = re.match(r'\s*tt\.func \w* ?@("[^"]*"|[\w.$]+)\((.*)', line)
        if found:
            declared = _ATTRIBUTES.sub("", _LOCATION.sub("", found[2]))
            parameters = re.findall(r"(%[\w.$-]+): ([^%]*)", declared)
            functions[found[1]] = IrFunction(parameters, _region(lines, sources)[0])
    return functions


def _region(lines: Iterator[str], sources: SourceLines) -> tuple[Region, str]:
    """With the line that closes it."""
    block = IrBlock()
    region = {"": block}
    for line in map(str.strip, lines):
        if line.startswith("}"):
            return region, line
        if line.startswith("^"):
            if not region[next(iter(region))].statements:
                region.clear()
            block = IrBlock(_VALUE.findall(line))
            region[re.findall(r"\^\w+", line)[0]] = block
        elif line:
            block.statements.append(_statement(line, lines, sources))
    return region, ""


def _statement(line: str, lines: Iterator[str], sources: SourceLines) -> Statement:
    text = _LOCATION.sub("", _STRING.sub("", line))
    regions = []
    last = line
    while last.endswith("{"):
        region, last = _region(lines, sources)
        regions.append(region)
    found = _STATEMENT.match(text)
    names, name, rest = found.groups("") if found else ("", "", text)
    typed = _LOCATION.sub("", last) if last.startswith("})") else rest
    types = _types(_ATTRIBUTES.sub("", typed).partition(" : ")[2])
    operands = _VALUE.findall(rest)
    return Statement(name, _results(names), operands, rest, types, sources.of(last), regions)


def _results(names: str) -> list[str]:
    results = []
    for name, count in re.findall(r"(%[\w.$-]+)(?::(\d+))?", names):
        results += [f"{name}#{index}" for index in range(int(count))] if count else [name]
    return results


def _types(text: str) -> list[IrType]:
    return [
        IrType(tuple(map(int, shape.split("x")[:-1])), element, bool(pointer))
        for shape, pointer, element in _TYPE.findall(text)
    ]

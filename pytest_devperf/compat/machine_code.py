"""Reading a compiled Triton kernel: its stages' text, and its binary."""

import re
import struct
import subprocess
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..records import kernels
from ..records.kernels import CodeFeature, Kernel

_MATRIX_INSTRUCTIONS = re.compile(r"\bmma\.sync|\bwgmma\.mma|\btcgen05\.mma|\bv_[sw]?mfma")
_PRODUCT = r"\b(tt\.dot|warp_group_dot|tc_gen5_mma)(_scaled)? "
_IN_TRITONS_IR = {
    kernels.ATOMICS: r"\btt\.(atomic_rmw|atomic_cas|descriptor_reduce) ",
    kernels.FLOAT64: r"= (arith\.(add|sub|mul|div|rem)f|math\.\w+|tt\.(dot|extern_\w+)) .*xf64>",
    kernels.FLOAT32_PRODUCTS: r"\btt\.dot .*: tensor<[\dx]+xf32> \*",
    "load": r"\btt\.load .*tensor<",
    "store": r"\btt\.store .*tensor<",
}
_ASYNCHRONOUS = r"async_(tma_)?copy_global_to_local|buffer_load_to_local"
_WITHOUT_TENSOR_CORES = r"\btt\.dot .*-> tensor<[^>]*#blocked"
_AMD_AT_VECTOR_RATE = r"\btt\.dot (?!.*tf32).*: tensor<[\dx]+xf32"
_PTX_ACCESS = re.compile(r"\b(ld|st)\.global[\w.:]*?(?:\.v(\d))?\.[bfus](\d+)\s")
_PTX_COPY = re.compile(r"\bcp\.async\.c[ag]\.shared\.global.*?\], (0x\w+|\d+)")
_AMD_ACCESS = re.compile(r"^\s*(?:global|buffer)_(load|store)_[us]?([a-z]+?)(?:x(\d))?(?:_\w+)?\s")
_MOST_BLOCKS = 32  # on one multiprocessor
_AMD_BITS = {"byte": 8, "short": 16, "dword": 32}


def describe(compiled: Any) -> Kernel:
    """`compiled` is Triton's `CompiledKernel`."""
    asm = compiled.asm
    is_amd = "amdgcn" in asm
    assembly = asm["amdgcn" if is_amd else "ptx"]
    registers, spilled = _amd_registers(assembly) if is_amd else _nvidia_registers(asm)
    ir = ir_of(compiled)
    found = {feature: _lines(ir, pattern) for feature, pattern in _IN_TRITONS_IR.items()}
    found[kernels.ASYNCHRONOUS_COPIES] = _lines(asm["ttgir"], _ASYNCHRONOUS)
    slow = _lines(asm["ttgir"], _WITHOUT_TENSOR_CORES)
    found[kernels.SLOW_PRODUCTS] = slow | _lines(ir if is_amd else "", _AMD_AT_VECTOR_RATE)
    if _MATRIX_INSTRUCTIONS.search(assembly):
        found[kernels.TENSOR_CORES] = _lines(asm["ttgir"], _PRODUCT) - found[kernels.SLOW_PRODUCTS]
    # A scalar's load is narrow by nature, so only those of blocks are marked.
    marks = [mark for mark in _accesses(assembly) if mark.line in found[mark.feature]]
    for feature in (*kernels.GOOD, *kernels.BAD):
        marks += [CodeFeature(feature, line) for line in sorted(found.get(feature, ()))]
    return Kernel(
        name=compiled.name,
        line=definition_of(compiled.src.fn),
        registers=registers,
        spill_bytes=spilled,
        shared_bytes=compiled.metadata.shared,
        warps=compiled.metadata.num_warps,
        code=zlib.crc32(_instructions(asm["hsaco" if is_amd else "cubin"])),
        marks=tuple(marks),
    )


def ir_of(compiled: Any) -> str:
    """A Gluon kernel starts at the second stage."""
    return str(compiled.asm["ttir" if "ttir" in compiled.asm else "ttgir"])


def definition_of(jit_function: Any) -> str:
    code = jit_function.fn.__code__
    lines = Path(code.co_filename).read_bytes().splitlines()[code.co_firstlineno - 1 :]
    decorators = next((n for n, line in enumerate(lines) if line.lstrip().startswith(b"def ")), 0)
    return f"{code.co_filename}:{code.co_firstlineno + decorators}"


def occupancy_pct(kernel: Kernel, properties: Any) -> int:
    """The share of a multiprocessor's warps that its blocks can fill."""
    threads = resident_programs(kernel, properties) * kernel.warps * properties.warp_size
    return int(100 * threads / properties.max_threads_per_multi_processor)


def resident_programs(kernel: Kernel, properties: Any) -> int:
    """How many of its blocks one multiprocessor can hold."""
    threads = kernel.warps * properties.warp_size
    most_threads = properties.max_threads_per_multi_processor
    register_file = properties.regs_per_multiprocessor * properties.warp_size // 32
    registers = -(-max(kernel.registers, 1) // 8) * 8  # they are handed out in eights
    shared = getattr(properties, "shared_memory_per_multiprocessor", sys.maxsize)
    limits = most_threads // threads, register_file // (registers * threads)
    return int(min(*limits, shared // max(kernel.shared_bytes, 1), _MOST_BLOCKS))


def _nvidia_registers(asm: Any) -> tuple[int, int]:
    """With the bytes that it spills: its stack, without the arrays that `sin` and others keep."""
    tool = _tritons_folder() / "backends" / "nvidia" / "bin" / "cuobjdump"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(asm["cubin"])
        file.flush()
        usage = subprocess.check_output([tool, "-res-usage", file.name], text=True)
    registers, stack = max(
        (int(used), int(size)) for used, size in re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    )
    arrays = sum(
        -(-int(size) // 8) * 8 for size in re.findall(r"__local_depot\d+\[(\d+)]", asm["ptx"])
    )
    return registers, max(stack - arrays, 0)


def _amd_registers(assembly: str) -> tuple[int, int]:
    figures = dict(re.findall(r"\.(vgpr_count|vgpr_spill_count):\s+(\d+)", assembly))
    return int(figures["vgpr_count"]), 4 * int(figures["vgpr_spill_count"])


def _tritons_folder() -> Path:
    return Path(str(sys.modules["triton"].__file__)).parent


class SourceLines:
    """Where in the user's source the operations of some IR come from."""

    def __init__(self, ir: str) -> None:
        self._places = dict(re.findall(r"^(#loc\d*) = loc\((.*)\)$", ir, re.MULTILINE))
        self._tritons = str(_tritons_folder())

    def of(self, operation: str) -> str:
        sources = self._resolved(operation.rpartition("loc(")[2].rstrip(")"))
        return next((line for line in sources if not line.startswith(self._tritons)), "")

    def _resolved(self, place: str) -> Iterator[str]:
        """A callee comes before its caller."""
        direct = re.match(r'"([^"]+)":(\d+)', self._places.get(place, ""))
        if direct:
            yield f"{direct[1]}:{direct[2]}"
        for inner in re.findall(r"#loc\d*", self._places.get(place, "")):
            yield from self._resolved(inner)


def _lines(ir: str, pattern: str) -> set[str]:
    """The source of each operation that fits the pattern."""
    return set(map(SourceLines(ir).of, filter(re.compile(pattern).search, ir.splitlines())))


def _accesses(assembly: str) -> list[CodeFeature]:
    """The widest instruction of each load and store in the source. An unrolled loop repeats it."""
    files = {}
    for number, names in re.findall(r"^\s*\.file\s+(\d+) (.*)", assembly, re.MULTILINE):
        files[number] = str(Path(*re.findall(r'"([^"]*)"', names)))
    widest: dict[tuple[str, int, int, str], int] = {}
    place = "", 0, 0
    is_inline = False
    for text in assembly.splitlines():
        located = re.match(r"\s*\.loc\s+(\d+) (\d+) (\d+)", text)
        if "inline asm" in text:  # the lines inside are numbered as if they were source
            is_inline = "begin" in text
        if located and int(located[2]) and not is_inline:
            place = files.get(located[1], ""), int(located[2]), int(located[3])
        kind, bits = _access_in(text)
        if kind:
            widest[(*place, kind)] = max(bits, widest.get((*place, kind), 0))
    accesses = sorted(widest.items())
    return [CodeFeature(kind, f"{file}:{line}", bits) for (file, line, _, kind), bits in accesses]


def _access_in(instruction: str) -> tuple[str, int]:
    found = _PTX_ACCESS.search(instruction)
    if found:
        return "load" if found[1] == "ld" else "store", int(found[2] or 1) * int(found[3])
    found = _PTX_COPY.search(instruction)
    if found:
        return "load", 8 * int(found[1], 0)
    found = _AMD_ACCESS.match(instruction)
    if found and found[2] in _AMD_BITS:
        return found[1], _AMD_BITS[found[2]] * int(found[3] or 1)
    return "", 0


def _instructions(elf: bytes) -> bytes:
    """The binary's executable sections. The others hold names, paths and line numbers."""
    [table] = struct.unpack_from("<Q", elf, 0x28)
    entry_size, count = struct.unpack_from("<HH", elf, 0x3A)
    code = b""
    for index in range(count):
        flags, _, start, size = struct.unpack_from("<QQQQ", elf, table + index * entry_size + 8)
        if flags & 0x4:  # SHF_EXECINSTR
            code += elf[start : start + size]
    return code

"""One launch of a kernel: what a GPU would refuse of it, its work, and what it writes."""

import functools
import math
import sys
import time
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch

from ...compat.machine_code import resident_programs
from ...compat.triton_launches import TritonLaunch
from ...records import kernels
from ...records.kernels import Kernel, blame
from ...records.trace import TritonCode, TritonWork
from .. import values
from ..listening import report_launch, unheard
from ..model import target
from .arguments import arguments_of, buffers_among, identity_of
from .compiling import Compilation
from .interpreter import Uncountable
from .sampling import LaunchResults, Sampled, computed, sampled
from .tally import OutsideAccess

_LARGEST_GRID = (2**31 - 1, 65535, 65535)  # on NVIDIA's GPUs
_MOST_REMEMBERED = 20_000
_MOST_REMEMBERED_BYTES = 1 << 20  # of what one launch has computed

_samples: dict[Hashable, Sampled | Uncountable] = {}
_results: dict[Hashable, LaunchResults] = {}


class KernelLaunch:
    def __init__(
        self,
        compilation: Compilation,
        grid: Any,
        named: Mapping[str, Any],
        is_inductors: bool = False,
    ) -> None:
        self.compilation = compilation
        self._is_inductors = is_inductors
        x, y, z = (*map(int, grid), 1, 1)[:3]
        self._grid = x, y, z
        self._named = named  # which keeps the buffers' tensors alive
        self._arguments = arguments_of(compilation.source, named)
        self._buffers = buffers_among(self._arguments)

    @functools.cached_property
    def identity(self) -> Hashable:
        with unheard():
            return self._grid, *map(identity_of, self._arguments)

    @property
    def has_too_large_a_grid(self) -> bool:
        limits = zip(self._grid, _LARGEST_GRID, strict=True)
        return any(size > most for size, most in limits) and not target().amd_architecture

    def require_runnable(self) -> None:
        kernel = self.compilation.kernel
        if kernel.fault:
            raise self.compilation.error()
        if self.has_too_large_a_grid:
            fault = f"doesn't fit: its grid is {self._grid}, and the largest is {_LARGEST_GRID}"
            raise _failure(replace(kernel, fault=fault))
        tensors = [each.tensor for each in self._buffers if each.tensor is not None]
        with unheard():
            if any(each.is_cpu and each.numel() and not each.is_pinned() for each in tensors):
                raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")

    def sampled(self, built: Compilation) -> Sampled | Uncountable:
        """`built` has its IR, and may have nothing more."""
        key = built.ir, self.identity
        if key not in _samples:
            if len(_samples) >= _MOST_REMEMBERED:
                _samples.clear()
            try:
                with unheard():
                    _samples[key] = sampled(built.ir, self._grid, self._arguments)
            except Uncountable as error:
                _samples[key] = error.with_traceback(None)  # whose frames would hold the tensors
            except OutsideAccess as error:
                raise self._outside(built, error) from None
        return _samples[key]

    def work(self, built: Compilation, code: TritonCode) -> TritonWork | None:
        found = self.sampled(built) if math.prod(self._grid) else None
        return found.work._replace(code=code) if isinstance(found, Sampled) else None

    def run(self, builds: Mapping[str, Compilation], tuning: Hashable, since: float) -> None:
        """`since` is when its preparation began, by `time.perf_counter`."""
        self.require_runnable()
        if not math.prod(self._grid):
            return
        compilation = self.compilation
        scratch = self._scratch()
        found = self.sampled(compilation)
        work = self.work(compilation, code_of(compilation))
        with unheard():
            self._write(found)
        tensors = [each.tensor for each in self._buffers if each.tensor is not None]
        uncounted = (found.line, str(found)) if isinstance(found, Uncountable) else None
        seconds = time.perf_counter() - since
        name = compilation.kernel.name
        launch = TritonLaunch(name, tensors, builds, work, uncounted, tuning, seconds)
        report_launch(launch._replace(is_inductors=self._is_inductors))
        del scratch

    def _scratch(self) -> object:
        """A descriptor that the kernel makes needs memory, from an allocator that must be set."""
        size = self.compilation.scratch_bytes * math.prod(self._grid)
        if not size:
            return None
        allocator = sys.modules["triton.runtime._allocation"]._allocator
        allocate = allocator.get() if hasattr(allocator, "get") else allocator
        try:
            return allocate(size, 128, 0)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            fault = "can't run: it makes a descriptor, and triton.set_allocator hasn't been called"
            raise blame(error, replace(self.compilation.kernel, fault=fault)) from None

    def _write(self, found: Sampled | Uncountable) -> None:
        written = found.written if isinstance(found, Sampled) else range(len(self._buffers))
        results = self._computed() if isinstance(found, Sampled) and found.computable else None
        for place in {*written, *(results.contents if results else ())}:
            buffer = self._buffers[place]
            if buffer.tensor is None or not buffer.tensor.is_cuda:
                continue
            if results and place in results.contents:
                buffer.memory[:] = results.contents[place]
                values.mark(buffer.tensor, results.quality, is_new=place in results.whole)
            else:
                values.mark_unknown(buffer.tensor)

    def _computed(self) -> LaunchResults:
        key = self.compilation.ir, self.identity
        if key in _results:
            return _results[key]
        try:
            results = computed(self.compilation.ir, self._grid, self._arguments)
        except OutsideAccess as error:
            raise self._outside(self.compilation, error) from None
        if sum(map(len, results.contents.values())) <= _MOST_REMEMBERED_BYTES:
            _results[key] = results
        return results

    def _outside(self, built: Compilation, error: OutsideAccess) -> Exception:
        kernel = built.kernel
        return _failure(replace(kernel, fault=str(error), line=error.line or kernel.line))


def _failure(kernel: Kernel) -> Exception:
    return blame(RuntimeError(f"{kernel.name} {kernel.fault}"), kernel)


@functools.cache
def code_of(compilation: Compilation) -> TritonCode:
    kernel = compilation.kernel
    return TritonCode(
        resident_programs=max(resident_programs(kernel, torch.cuda.get_device_properties()), 1),
        spill_bytes=kernel.spill_bytes,
        has_tensor_cores=bool(kernel.marks_of(kernels.TENSOR_CORES)),
        is_pipelined=bool(kernel.marks_of(kernels.ASYNCHRONOUS_COPIES)),
    )

"""Compiling Triton's kernels: each in a process of its own, side by side, and only once.

The compiler may hang or abort, and that must cost one case and not the run.
"""

import contextlib
import functools
import hashlib
import json
import os
import re
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from ...compat import machine_code
from ...errors import first_line
from ...records.codec import decode, encode
from ...records.files.folders import cache_folder, throwaway
from ...records.kernels import Kernel, blame
from ..model import target

_MOST_THREADS = 1024  # in one block
_TENSOR_MEMORY_COLUMNS = 512
_COPY_OF = "<a copy of>"
_LEAST_STARTED = 2  # a compiler waits for its assembler
_FORGIVEN = "CompileTimeAssertionFailure", "PTXASError"
_ONLY_FOR_THE_BACK_END = "num_warps", "num_stages", "maxnreg"

_front_ends: dict[Path, "Compilation"] = {}
_running: list["Compilation"] = []
time_limit = 120.0  # seconds


@dataclass(frozen=True)
class _Compiled:
    """What the cache keeps of a compiled kernel."""

    kernel: Kernel
    columns: int = 0  # of tensor memory
    ir: str = ""
    scratch_bytes: int = 0  # for each program
    is_forgivable: bool = False  # an autotuner would pass over its fault


class _FrontEndDone(BaseException):
    """Leaves the compiler, with the kernel's IR."""


class Compilation:
    """One kernel in one configuration, for the target."""

    def __init__(self, compile: Callable[..., Any], source: Any, gpu: Any, options: Any) -> None:
        self.compile = functools.partial(compile, source, target=gpu, options=options)
        self.source = source
        self.options = options or {}
        self.ir = ""
        self.scratch_bytes = 0
        self.is_forgivable = False
        self._recipe = compile, source, gpu, options
        self.excess: tuple[int, int, str] | None = None  # what it needs, the limit, and of what
        self._identity: tuple[Any, ...] = gpu, sorted(self.options.items())
        self._pid = 0
        self._ending = ""

    @functools.cached_property
    def front_end(self) -> "Compilation":
        """It gives the IR far sooner, and serves all that differ only in warps and stages."""
        own = _FrontEnd(*self._recipe)
        return _front_ends.setdefault(own._path, own)

    def error(self, kernel: Kernel | None = None) -> Exception:
        """Triton's own, for its fault."""
        triton = sys.modules["triton"]
        kernel = kernel or self.kernel
        if self.excess:
            return blame(triton.OutOfResources(*self.excess), kernel)
        return blame(triton.CompilationError(None, None, f"{kernel.name} {kernel.fault}"), kernel)

    @functools.cached_property
    def _path(self) -> Path:
        from triton._C.libtriton import get_cache_invalidating_env_vars

        file = _lasting(self.source.fn.fn.__code__.co_filename)
        key = _tools(), file, self.source.hash(), self._identity, get_cache_invalidating_env_vars()
        folder = cache_folder() / "kernels"
        folder.mkdir(exist_ok=True)
        return folder / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.json"

    def _stored(self) -> _Compiled | None:
        """A damaged file counts as none, and so is built again."""
        try:
            return decode(
                _Compiled, json.loads(_for_this_run(self._path.read_text(encoding="utf-8")))
            )
        except (OSError, ValueError):
            return None

    def start(self) -> None:
        if self._pid or "kernel" in vars(self) or self._stored():
            return
        while len(_running) >= max(len(os.sched_getaffinity(0)), _LEAST_STARTED):
            _running[0]._wait()
        _prepare_compiler()
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads, whose locks it doesn't use
            self._pid = os.fork()
        if not self._pid:
            self._be_the_compiler()
        _running.append(self)

    @functools.cached_property
    def kernel(self) -> Kernel:
        self.start()
        if self in _running:
            self._wait()
        stored = self._stored()
        if not stored:
            return self._failed(self._ending)
        self.ir = stored.ir
        self.scratch_bytes = stored.scratch_bytes
        self.is_forgivable = stored.is_forgivable
        kernel = stored.kernel
        if kernel.fault:
            self._path.unlink(missing_ok=True)  # its cause may be in the environment, and pass
        needs = (
            (kernel.shared_bytes, target().shared_bytes, "shared memory"),
            (stored.columns, _TENSOR_MEMORY_COLUMNS, "tensor memory"),
            (kernel.warps * target().warp_size, _MOST_THREADS, "threads"),
        )
        self.excess = next((need for need in needs if need[0] > need[1]), None)
        if self.excess:
            needed, limit, resource = self.excess
            amount = f"{needed} bytes of" if resource == "shared memory" else needed
            return replace(kernel, fault=f"doesn't fit: it needs {amount} {resource}, of {limit}")
        return kernel

    def _wait(self) -> None:
        try:
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        finally:
            _running.remove(self)
            with contextlib.suppress(OSError):
                os.killpg(self._pid, signal.SIGKILL)  # its assembler may still run
        code = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        with self._scratch:
            said = self._output().partition("\n")[0]
        if code == -signal.SIGALRM:
            self._ending = f"the compiler took over {time_limit:g} s (--devperf-timeout)"
        else:
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else "failed"
            self._ending = f"the compiler {how}" + (f" ({said:.200})" if said else "")

    def _output(self) -> str:
        path = Path(self._scratch.name, "output")
        return path.read_text(errors="replace").strip() if path.exists() else ""

    def _be_the_compiler(self) -> NoReturn:
        try:
            sys.setprofile(None)
            os.setpgid(0, 0)
            output = os.open(Path(self._scratch.name, "output"), os.O_WRONLY | os.O_CREAT)
            os.dup2(output, 1)
            os.dup2(output, 2)
            warnings.simplefilter("ignore")
            for number in (signal.SIGALRM, signal.SIGABRT, signal.SIGSEGV):
                signal.signal(number, signal.SIG_DFL)  # pytest would print its own stack
            signal.setitimer(signal.ITIMER_REAL, time_limit)
            # Triton's cache would give the paths of any other checkout with the same kernel.
            os.environ["TRITON_CACHE_DIR"] = self._scratch.name
            draft = self._path.with_suffix(f".{os.getpid()}")
            draft.write_text(
                _lasting(json.dumps(encode(self._figures()), ensure_ascii=False)), encoding="utf-8"
            )
            draft.replace(self._path)
        except BaseException as error:
            os.write(2, first_line(error).encode(errors="replace"))
        finally:
            os._exit(0)

    def _figures(self) -> _Compiled:
        try:
            compiled = self.compile()
        except Exception as error:
            return _Compiled(self._refused(error), is_forgivable=type(error).__name__ in _FORGIVEN)
        columns = getattr(compiled.metadata, "tmem_size", None) or 0
        scratch = getattr(compiled.metadata, "global_scratch_size", None) or 0
        return _Compiled(
            machine_code.describe(compiled), columns, machine_code.ir_of(compiled), scratch
        )

    def _failed(self, cause: str) -> Kernel:
        line = machine_code.definition_of(self.source.fn)
        return Kernel(self.source.name, line, fault=f"doesn't compile: {cause}")

    def _refused(self, error: BaseException) -> Kernel:
        """Triton's errors nest as its calls do, and count lines from the start of a function."""
        number = getattr(getattr(error, "node", None), "lineno", 1)
        while error.__cause__:
            error = error.__cause__
        message = str(getattr(error, "error_message", None) or error).strip()
        # Its passes and its assembler say more than the exception does.
        said = re.search(r"(?:error|fatal) *: (.*)", f"{self._output()}\n{message}")
        cause = said[1] if said else message.partition("\n")[0]
        kernel = self._failed(f"{cause or type(error).__name__:.200}".replace("; ", ", "))
        file, _, start = kernel.line.rpartition(":")
        return replace(kernel, line=f"{file}:{int(start) + number - 1}")


class _FrontEnd(Compilation):
    def __init__(self, compile: Callable[..., Any], source: Any, gpu: Any, options: Any) -> None:
        super().__init__(compile, source, gpu, options)
        own = (item for item in self.options.items() if item[0] not in _ONLY_FOR_THE_BACK_END)
        self._identity = gpu, sorted(own), "front end"

    def _figures(self) -> _Compiled:
        def stop(module: Any, *rest: Any) -> NoReturn:
            raise _FrontEndDone(str(module))

        backend = sys.modules["triton.compiler.compiler"].make_backend(self._identity[0])
        type(backend).make_ttgir = staticmethod(stop)  # this is the compiler's own process
        try:
            whole = super()._figures()
        except _FrontEndDone as done:
            kernel = Kernel(self.source.name, machine_code.definition_of(self.source.fn))
            return _Compiled(kernel, ir=done.args[0])
        return whole


def _lasting(text: str) -> str:
    """With the paths that the user's files have, since each run has them in another copy."""
    tree = throwaway()
    return text.replace(tree.copy, _COPY_OF + tree.original) if tree else text


def _for_this_run(text: str) -> str:
    tree = throwaway()
    return text.replace(_COPY_OF + tree.original, tree.copy) if tree else text


@functools.cache
def _tools() -> tuple[Any, ...]:
    """All but the kernel that decides its figures."""
    triton = sys.modules["triton"]
    installed = Path(str(triton.__file__)).stat().st_mtime_ns
    assemblers = sorted(item for item in os.environ.items() if item[0].startswith("TRITON_PTXAS"))
    readers = [Path(file).read_bytes() for file in (__file__, machine_code.__file__)]
    return triton.__version__, installed, assemblers, readers


@functools.cache
def _prepare_compiler() -> None:
    """Triton hashes its own library once in a process, which each fork would do again."""
    for name in ("triton.runtime.cache", "triton.compiler.compiler"):
        getattr(sys.modules[name], "triton_key", str)()

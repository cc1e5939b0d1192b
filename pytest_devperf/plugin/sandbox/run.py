"""Running pytest for a GPU target where nothing that it makes up can last.

Any library may save made-up values or times, also from native code. So the whole run takes place
in a copy of the tree, with a home folder of its own, and Landlock guards all other files. Only
baselines and reports come back.
"""

import contextlib
import ctypes
import functools
import json
import os
import signal
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import Popen

import pytest

from ...errors import InputError
from ...names import PACKAGE_FOLDERS
from ...records.files.folders import Throwaway, cache_folder
from ...reports.lines import fitted
from ...runner import landlock
from ...runner.base import checkout
from ...runner.base.moved_variables import moved_variables
from ...runner.workers.janitor import scratch_folder
from ...runner.workers.protocol import Side
from ...signals import termination_as_interrupt
from ...units import listed
from ..runtime.environment import initial_environment, initial_path
from ..runtime.failures import usage_errors
from .kept_files import KeptFiles
from .mirror import Mirror

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop(1)); "
    "import pytest; sys.exit(pytest.main())"
)
# These would lead libraries past the new home, to their usual caches.
_HOME_VARIABLES = (
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "HF_HOME",
    "HF_DATASETS_CACHE",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "TRITON_HOME",
)
_SIGNAL_AT_PARENTS_DEATH = 1  # from linux/prctl.h


class Sandbox:
    """Stands in for this pytest run, which loads none of the project's code."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._start = config.invocation_params.dir.resolve()
        self._home = Path(os.path.expanduser("~")).resolve()  # noqa: PTH111 - it never raises
        self._top = config.rootpath.resolve()
        with contextlib.suppress(InputError):
            self._top = checkout.repository_top(self._top)
        self._has_basetemp = bool(config.known_args_namespace.basetemp)
        self._kept = KeptFiles(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_cmdline_main(self) -> int:
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        if capture:
            capture.stop_global_capturing()
        with usage_errors("--devperf-target"), termination_as_interrupt(), scratch_folder() as own:
            self._kept.require_writable()
            mirror = Mirror(own / "files", may_link=bool(landlock.version()))
            try:
                mirror.build(self._top, self._home, self._start, self._kept.paths)
            except OSError as error:
                raise InputError(f"{self._top} can't be copied for the run: {error}") from None
            self._kept.note_baselines(mirror, own)
            code = self._run(mirror, own)
            dropped = self._kept.bring_back(mirror)
        self._tell_of(dropped)
        return code

    def _run(self, mirror: Mirror, scratch: Path) -> int:
        path = [str(self._in_the_copy(mirror, Path(each))) for each in initial_path(self._config)]
        command = [sys.executable, "-c", _BOOT, json.dumps(path), *self._arguments(scratch)]
        lasting = _lasting_caches(self._home)
        with _existing(list(lasting.values())):
            writable = [scratch, *lasting.values(), *self._usual_temporary_folder()]
            child = Popen(
                command,
                cwd=mirror.place_of(self._start),
                env=self._environment(mirror, scratch, lasting),
                start_new_session=True,  # so that it gets each Ctrl-C once, from us
                preexec_fn=functools.partial(_confine, writable),
            )
            while child.returncode is None:
                try:
                    child.wait()
                except KeyboardInterrupt:
                    child.send_signal(signal.SIGINT)
        if child.returncode < 0:
            _say(f"the run was killed by {signal.Signals(-child.returncode).name}")
            return pytest.ExitCode.INTERNAL_ERROR
        return child.returncode

    def _in_the_copy(self, mirror: Mirror, path: Path) -> Path:
        real = path.resolve()
        is_installed = real.is_relative_to(sys.base_prefix) or PACKAGE_FOLDERS & set(real.parts)
        return (
            mirror.place_of(real) if real.is_relative_to(self._top) and not is_installed else path
        )

    def _arguments(self, scratch: Path) -> list[str]:
        """Their paths are relative, so that each means the same in the copy and to the user."""
        given = [self._relative(str(each)) for each in self._config.invocation_params.args]
        own = self._kept.arguments(self._start)
        if self._has_basetemp:
            own.append(f"--basetemp={scratch / 'basetemp'}")
        end = given.index("--") if "--" in given else len(given)
        return [*given[:end], *own, *given[end:]]

    def _relative(self, argument: str) -> str:
        option, equals, value = (
            argument.partition("=") if argument[:1] == "-" else ("", "", argument)
        )
        path, colons, names = value.partition("::")
        is_inside = Path(path).is_absolute() and Path(path).resolve().is_relative_to(self._top)
        if not is_inside or option == "--devperf-against-python":
            return argument
        return option + equals + os.path.relpath(Path(path).resolve(), self._start) + colons + names

    def _environment(
        self, mirror: Mirror, scratch: Path, lasting: dict[str, Path]
    ) -> dict[str, str]:
        inherited = initial_environment(self._config)
        copy = Throwaway(str(mirror.place_of(self._top)), str(self._top))
        variables = inherited | moved_variables(inherited, Side(copy.copy, (copy.original,)))
        for name in _HOME_VARIABLES:
            variables.pop(name, None)
        variables.setdefault("PYTHONUSERBASE", str(self._home / ".local"))
        variables.setdefault("HF_TOKEN_PATH", str(_hub_home(self._home) / "token"))
        (scratch / "tmp").mkdir()
        places = {"HOME": mirror.place_of(self._home), "TMPDIR": scratch / "tmp", **lasting}
        places["PWD"] = mirror.place_of(self._start)
        return variables | {name: str(place) for name, place in places.items()} | copy.variables

    def _usual_temporary_folder(self) -> list[Path]:
        """Many programs name a place in it, and nothing there is meant to last."""
        folder = Path(tempfile.gettempdir()).resolve()
        holds_ours = self._top.is_relative_to(folder) or self._home.is_relative_to(folder)
        return [] if holds_ours else [folder]

    def _tell_of(self, dropped: list[Path]) -> None:
        inside = (path.relative_to(self._top) for path in dropped if path.is_relative_to(self._top))
        names = [str(path) for path in inside if not any(map(_is_a_cache, path.parts))]
        if names:
            _say(
                f"the run took place in a copy, and what it wrote is dropped: {listed(names)}. "
                "To keep a report, give --devperf-keep=PATH"
            )


def _is_a_cache(name: str) -> bool:
    return name == "__pycache__" or name.startswith(".")


def _lasting_caches(home: Path) -> dict[str, Path]:
    """Ours, and those of downloads, by the variables that name them."""
    caches = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    usual = {
        "HF_HUB_CACHE": Path(os.environ.get("HUGGINGFACE_HUB_CACHE") or _hub_home(home) / "hub"),
        "TORCH_HOME": caches / "torch",
        "TORCH_EXTENSIONS_DIR": cache_folder() / "extensions",
    }
    given = {name: os.environ.get(name) or place for name, place in usual.items()}
    places = {name: Path(place).expanduser().absolute() for name, place in given.items()}
    return places | {"DEVPERF_CACHE_DIR": cache_folder()}


def _hub_home(home: Path) -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME") or home / ".cache")
    return Path(os.environ.get("HF_HOME") or caches / "huggingface").expanduser()


@contextlib.contextmanager
def _existing(folders: list[Path]) -> Iterator[None]:
    """Landlock opens only a folder that exists. One that is made for that goes again if empty."""
    missing = {
        each for folder in folders for each in (folder, *folder.parents) if not each.exists()
    }
    for folder in folders:
        with contextlib.suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        for folder in sorted(missing, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _confine(writable: list[Path]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SIGNAL_AT_PARENTS_DEATH, ctypes.c_ulong(signal.SIGINT))
    if landlock.version():
        landlock.confine(map(str, writable), allow_adding=False)


def _say(message: str) -> None:
    print(*fitted(f"devperf: {message}"), sep="\n", file=sys.stderr, flush=True)

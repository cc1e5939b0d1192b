"""Every use of the private parts of pytest and pytest-benchmark. A new release may break these."""

import ast
import contextlib
import inspect
import logging
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import pytest
from _pytest.assertion import rewrite
from _pytest.config import create_terminal_writer
from _pytest.config.findpaths import determine_setup
from _pytest.junitxml import xml_key
from _pytest.logging import LogCaptureHandler
from _pytest.runner import SetupState, runtestprotocol


def is_the_main_program() -> bool:
    """Whether this process was started as pytest, and not as a program that calls it."""
    return not {"console_main", "_console_main"}.isdisjoint(vars(sys.modules["__main__"]))


def skip(reason: str) -> NoReturn:
    """Skip the test, and report the test's own location and not ours."""
    raise pytest.skip.Exception(reason, _use_item_location=True) from None


def run_test(item: pytest.Item) -> None:
    """Run a test out of order. Wider fixtures stay up until a test comes that needs others."""
    item.session._setupstate.teardown_exact(item)
    item._report_sections.clear()
    runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]


def run_unreported(item: pytest.Item, nextitem: pytest.Item | None) -> list[pytest.TestReport]:
    """Run a test in the usual way, but leave it to the caller to log its reports."""
    return runtestprotocol(item, log=False, nextitem=nextitem)


def tear_down_fixtures(session: pytest.Session) -> None:
    """All that are left, of any scope. A later test sets them up again."""
    session._setupstate.teardown_exact(None)


def forget_fixtures(item: pytest.Item) -> None:
    """Drop the values of those that have been torn down."""
    if isinstance(item, pytest.Function):
        item._initrequest()


def set_up_fixtures(item: pytest.Item) -> None:
    item.session._setupstate.setup(item)


def is_tearing_down(frame: FrameType | None) -> bool:
    """Whether this frame runs as a part of some fixture's teardown."""
    while frame and frame.f_code is not SetupState.teardown_exact.__code__:
        frame = frame.f_back
    return frame is not None


def fixtures_like(item: pytest.Function) -> dict[str, Any]:
    """Keywords that give another item this one's fixtures, without a new search."""
    return {"fixtureinfo": item._fixtureinfo}


def fixture_functions(item: pytest.Item) -> list[Callable[..., object]]:
    definitions = item._fixtureinfo.name2fixturedefs if isinstance(item, pytest.Function) else {}
    return [definition.func for each in definitions.values() for definition in each]


def wider_fixtures(item: pytest.Function) -> dict[str, Any]:
    """The values of those that outlive the test."""
    definitions = item._fixtureinfo.name2fixturedefs
    names = (name for name, own in definitions.items() if own[-1].scope != "function")
    return {name: item.funcargs[name] for name in names if name in item.funcargs}


@contextlib.contextmanager
def logs_uncaptured() -> Iterator[None]:
    """pytest would keep every repeat's log records, which looks like a leak and fills `caplog`."""

    def refuse(record: logging.LogRecord) -> bool:
        return False

    with contextlib.ExitStack() as stack:
        for handler in logging.getLogger().handlers:
            if isinstance(handler, LogCaptureHandler):
                handler.addFilter(refuse)
                stack.callback(handler.removeFilter, refuse)
        yield


def silence_terminal(config: pytest.Config) -> None:
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal:
        nowhere = open(os.devnull, "w", encoding="utf-8")  # noqa: PTH123, SIM115
        config.add_cleanup(nowhere.close)
        terminal._tw = create_terminal_writer(config, nowhere)


def intended_root(config: pytest.Config) -> tuple[Path, Path | None]:
    """The rootdir and ini file that pytest would have picked, had it known all the options."""
    option = config.option
    folder = config.invocation_params.dir
    known = {"inifile": option.inifilename, "args": option.file_or_dir, "invocation_dir": folder}
    known["rootdir_cmd_arg"] = option.rootdir
    names = inspect.signature(determine_setup).parameters  # which differ between versions
    arguments: Any = {name: known.get(name) for name in names}
    return determine_setup(**arguments)[:2]


def is_set(config: pytest.Config, key: str) -> bool:
    """Whether the ini file or `-o` gives the key."""
    stored = getattr(config, "_inicfg" if hasattr(config, "_inicfg") else "inicfg")
    return key in stored or any(o.startswith(f"{key}=") for o in config.option.override_ini or ())


def add_junit_property(config: pytest.Config, name: str, value: str) -> None:
    """Add it to the test suite's element, which is still open when the tests have ended."""
    xml = config.stash.get(xml_key, None)
    if xml:
        xml.add_global_property(name, value)


def benchmark_session(config: pytest.Config) -> Any:
    """None under `-p no:benchmark`."""
    return getattr(config, "_benchmarksession", None)


def replace_timing(fixture: Any, plain: Callable[..., Any], pedantic: Callable[..., Any]) -> None:
    """Have a `benchmark` fixture call these in place of its own loops."""
    fixture.disabled = False
    fixture._raw = plain
    fixture._raw_pedantic = pedantic


def is_pytests(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("_pytest.")


def transform_test_modules(transform: Callable[[ast.Module], None]) -> Callable[[], None]:
    """Change each module just before pytest rewrites its asserts. Returns what undoes that."""
    original = rewrite.rewrite_asserts

    def rewrite_asserts(module: ast.Module, *args: Any, **kwargs: Any) -> None:
        transform(module)
        original(module, *args, **kwargs)

    patch = pytest.MonkeyPatch()
    patch.setattr(rewrite, "rewrite_asserts", rewrite_asserts)
    patch.setattr(rewrite, "PYC_TAIL", f".devperf{rewrite.PYC_TAIL}")  # other runs mustn't get them
    return patch.undo

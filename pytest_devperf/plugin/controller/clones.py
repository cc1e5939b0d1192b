"""Making the head import its own tree, where the project is installed from another clone."""

import contextlib
from pathlib import Path

import pytest

from ...errors import InputError
from ...records.files.folders import throwaway
from ...runner.base import checkout
from ...runner.base.installs import TreeProjects
from ...runner.base.redirection import Redirection
from ...runner.workers.protocol import Side

HEAD_SIDE = pytest.StashKey[Side]()
REDIRECTION = pytest.StashKey[Redirection]()


def redirect_to_own_tree(config: pytest.Config, is_paired: bool) -> None:
    """A git worktree shares its environment with the clone that `pip install -e` was run in.

    So does a throwaway copy with its original.
    """
    copy = throwaway()
    tree = copy.copy if copy else ""
    others = [copy.original] if copy else []
    with contextlib.suppress(InputError):  # outside a repository, which is reported later
        if is_paired:
            top = checkout.repository_top(config.rootpath)
            tree = str(top)
            others += map(str, TreeProjects(top, config.rootpath).other_clones())
    if others:
        side = Side(tree, tuple(dict.fromkeys(others)), is_copy=bool(copy))
        config.stash[HEAD_SIDE] = side
        redirection = Redirection(side)
        config.stash[REDIRECTION] = redirection
        redirection.install()
        config.add_cleanup(redirection.uninstall)


def other_clones(config: pytest.Config) -> list[Path]:
    return list(map(Path, config.stash[HEAD_SIDE].other_trees)) if HEAD_SIDE in config.stash else []


def require_own_tree(config: pytest.Config) -> None:
    if REDIRECTION in config.stash and config.stash[REDIRECTION].violation():
        raise InputError(
            f"the tests use files of {other_clones(config)[0]}, another clone, which this tree "
            "lacks or which were loaded too early. Install this tree: pip install -e ."
        )

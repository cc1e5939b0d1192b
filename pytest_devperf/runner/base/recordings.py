"""Which commit has the code that a baseline was recorded from."""

import contextlib
from pathlib import Path

from ...errors import InputError
from ...records.fingerprint import Fingerprint
from . import checkout


def clean_commit(folder: Path, baselines: Path) -> str:
    """The commit that is checked out, if the working tree has its code."""
    with contextlib.suppress(InputError):  # outside a repository, or before its first commit
        top = checkout.repository_top(folder)
        commit = checkout.resolve(top, "HEAD")
        if has_code_of(top, commit, baselines):
            return commit
    return ""


def commit_of(top: Path, file: Path, recorded: Fingerprint) -> str:
    """The commit that the entry names, or else the first in which the file has that recording.

    An entry names none if it was recorded from uncommitted work, and a rebase or a squash replaces
    the one that it names. An entry that isn't committed yet belongs to the latest commit.
    """
    if recorded.commit and checkout.has_commit(top, recorded.commit):
        return recorded.commit
    options = "--topo-order", "-m", "--no-patch", "--no-show-signature", "--format=%H"
    found = checkout.git(top, "log", *options, f"-S{recorded.recording}", "--", f":(literal){file}")
    commits = found.stdout.split()
    return commits[-1] if commits else checkout.resolve(top, "HEAD")


def has_code_of(top: Path, commit: str, baselines: Path) -> bool:
    """Whether the working tree differs from the commit only in its baselines.

    Of untracked files only Python's count, since every run leaves reports and caches.
    """
    committed = checkout.git(top, "diff-tree", "-r", "--name-only", "-z", commit, "HEAD")
    pending = checkout.git(top, "status", "--porcelain", "--no-renames", "-uno", "-z")
    if committed.returncode or pending.returncode:
        return False
    names = committed.stdout.split("\0")
    names += (line[len("XY ") :] for line in pending.stdout.split("\0"))
    names += (name for name in checkout.untracked_files(top) if name.endswith(".py"))
    files = (top / name for name in names if name)
    return all(file.parent == baselines.resolve() and file.suffix == ".json" for file in files)

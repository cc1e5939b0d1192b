"""A revision's files in a folder of their own. The user's repository is only read."""

import contextlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...errors import InputError

_GITLINK = "160000"
# These name no repository. They say how git is set up, and how it reaches a server.
_HARMLESS_VARIABLES = (
    "GIT_CONFIG_",
    "GIT_EXEC_PATH",
    "GIT_SSH",
    "GIT_SSL_",
    "GIT_ASKPASS",
    "GIT_LFS_",
)
_SETTINGS = (
    "core.splitIndex=false",  # it would put a shared index into the user's .git
    "core.fsmonitor=false",  # and so would the monitor its socket
    f"core.hooksPath={os.devnull}",
    "core.sparseCheckout=false",
)


def without_repository(environment: Mapping[str, str]) -> dict[str, str]:
    """In a hook or an alias, git's variables would send every command to the user's repository."""
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith("GIT_") or name.startswith(_HARMLESS_VARIABLES)
    }


def git(folder: Path, *arguments: str, **variables: str) -> subprocess.CompletedProcess[str]:
    """Run git on the repository that the folder is in."""
    settings = [part for setting in _SETTINGS for part in ("-c", setting)]
    environment = without_repository(os.environ)
    environment |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", **variables}
    try:
        return subprocess.run(
            ["git", *settings, *arguments],
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except FileNotFoundError:
        raise InputError("it needs git, which is not on the PATH; install git") from None


def repository_top(folder: Path) -> Path:
    found = git(folder, "rev-parse", "--show-toplevel")
    if found.returncode:
        raise InputError(
            f"{folder} is not in a git repository that git can read ({found.stderr.strip()}). "
            "Run it in a clone, or compare with stored baselines"
        )
    return Path(found.stdout.rstrip("\n")).resolve()


def state_of(folder: Path) -> dict[str, object]:
    """What a run record says of the code that it measured. Outside git it has no commit."""
    with contextlib.suppress(InputError):
        head = git(folder, "log", "-1", "--no-show-signature", "--format=%H %cI").stdout.split()
        if head:
            changes = git(folder, "status", "--porcelain", "-uno").stdout
            depth = int(git(folder, "rev-list", "--count", "HEAD").stdout)  # orders ties in time
            return {
                "commit": head[0],
                "commit_time": head[1],
                "commit_depth": depth,
                "dirty": bool(changes),
            }
    return {"commit": None}


def resolve(top: Path, revision: str) -> str:
    """The commit that a revision names."""
    found = git(top, "rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
    if not found.returncode:
        return found.stdout.strip()
    remotes = git(top, "remote").stdout.split()
    absent = f"there is no revision {revision!r}"
    for remote in remotes:
        if not git(top, "show-ref", "--verify", f"refs/remotes/{remote}/{revision}").returncode:
            raise InputError(f"{absent}; did you mean {remote}/{revision}?")
    if git(top, "rev-parse", "--is-shallow-repository").stdout.strip() == "true":
        command = shlex.join(_fetch_command(revision, remotes))
        raise InputError(f"this is a shallow clone, which lacks {revision!r}. Fetch it: {command}")
    raise InputError(f"{absent} in {top}; check its name, or fetch it")


def _fetch_command(revision: str, remotes: list[str]) -> list[str]:
    remote, _, branch = revision.partition("/")
    if set(revision) & set("~^@") or not remotes:  # it counts back through history
        return ["git", "fetch", "--unshallow"]
    if remote in remotes and branch:
        return ["git", "fetch", "--depth=1", remote, f"{branch}:refs/remotes/{revision}"]
    is_hash = len(revision) >= 40 and set(revision) <= set("0123456789abcdef")
    source = "origin" if "origin" in remotes else remotes[0]
    return ["git", "fetch", "--depth=1", source, revision if is_hash else f"{revision}:{revision}"]


def messages_since(top: Path, commit: str) -> dict[str, str]:
    """The message of each commit that the head has and this one lacks, by its hash."""
    options = "-z", "--no-show-signature", "--encoding=UTF-8", "--format=%H %B"
    entries = git(top, "log", *options, f"{commit}..HEAD", "--").stdout.split("\0")
    return {hash: text for hash, _, text in (entry.partition(" ") for entry in entries) if hash}


def shallow_ends(top: Path) -> set[str]:
    """The commits whose parents a shallow clone lacks."""
    path = top / git(top, "rev-parse", "--git-path", "shallow").stdout.rstrip("\n")
    return set(path.read_text(encoding="ascii").split()) if path.is_file() else set()


def share_history(one: Path, other: Path) -> bool:
    """Whether either has the commit that the other has checked out."""
    heads = (git(top, "rev-parse", "HEAD").stdout.strip() for top in (one, other))
    return any(map(has_commit, (other, one), heads))


def has_commit(top: Path, commit: str) -> bool:
    return not git(top, "cat-file", "-e", f"{commit}^{{commit}}").returncode


def tracked_files(top: Path, *patterns: str) -> list[str]:
    return list(filter(None, git(top, "ls-files", "-z", "--", *patterns).stdout.split("\0")))


def untracked_files(top: Path) -> list[str]:
    options = "--others", "--exclude-standard", "--exclude=site-packages", "-z"
    return list(filter(None, git(top, "ls-files", *options).stdout.split("\0")))


def changed_files(top: Path, commit: str) -> list[str]:
    """The tracked files that the working tree may have changed, added or deleted since then."""
    differing = git(top, "diff-index", "--name-only", "--no-renames", "-z", commit).stdout
    names = list(filter(None, differing.split("\0")))
    submodules = [name for name in names if (top / name / ".git").exists()]
    return names + [f"{name}/{file}" for name in submodules for file in tracked_files(top / name)]


def check_out(top: Path, commit: str, destination: Path) -> None:
    """Write the commit's files, with the submodules that the user's clone has."""
    destination.mkdir(parents=True, exist_ok=True)
    index = destination.with_name(destination.name + ".index")
    prefix = f"--prefix={destination.as_posix()}/"
    for step in (["read-tree", commit], ["checkout-index", "--all", "--force", prefix]):
        done = git(top, *step, GIT_INDEX_FILE=str(index))
        if done.returncode:
            raise InputError(f"git can't check {commit[:10]} out of {top}: {done.stderr.strip()}")
    listed = git(top, "ls-files", "--stage", "-z", GIT_INDEX_FILE=str(index)).stdout
    index.unlink(missing_ok=True)
    for path, pinned in _submodules(top, listed):
        _require_commit(top / path, pinned)
        check_out(top / path, pinned, destination / path)


def borrow(top: Path, commit: str, clone: Path) -> None:
    """Make a repository with the commit checked out, which reads its objects from the user's."""
    check_out(top, commit, clone)
    _add_repository(top, commit, clone)


def _add_repository(top: Path, commit: str, clone: Path) -> None:
    """Submodules get their own too, since a build may run git in them."""
    objects = top / git(top, "rev-parse", "--git-path", "objects").stdout.strip()
    shallow = top / git(top, "rev-parse", "--git-path", "shallow").stdout.strip()
    hashes = git(top, "rev-parse", "--show-object-format").stdout.strip()
    created = git(clone, "init", "--quiet", "--template=", f"--object-format={hashes}")
    if created.returncode:
        raise InputError(f"git can't make a repository in {clone}: {created.stderr.strip()}")
    (clone / ".git/objects/info/alternates").write_bytes(os.fsencode(objects))
    if shallow.exists():
        shutil.copy(shallow, clone / ".git")
    (clone / ".git/HEAD").write_text(f"{commit}\n")
    git(clone, "reset", "--quiet")
    for path, pinned in _submodules(top, git(clone, "ls-files", "--stage", "-z").stdout):
        _add_repository(top / path, pinned, clone / path)


def _submodules(top: Path, index: str) -> Iterator[tuple[str, str]]:
    """The path and commit of each submodule in a listed index that the user's clone has."""
    for entry in index.split("\0"):
        fields, _, path = entry.partition("\t")
        if fields.startswith(_GITLINK) and (top / path / ".git").exists():
            yield path, fields.split()[1]


def _require_commit(submodule: Path, commit: str) -> None:
    if not has_commit(submodule, commit):
        fetch = _fetch_command(commit, git(submodule, "remote").stdout.split())
        command = shlex.join(["git", "-C", str(submodule), *fetch[1:]])
        raise InputError(f"the submodule {submodule} lacks the base's commit. Fetch it: {command}")


def place_in_repository(folder: Path) -> str:
    """The folder's path from the top, which ends in a slash unless it is empty."""
    with contextlib.suppress(InputError):
        return git(folder, "rev-parse", "--show-prefix").stdout.rstrip("\n")
    return ""

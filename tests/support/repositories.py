"""Real git repositories."""

import subprocess


def git(folder, *arguments):
    settings = "user.name=test", "user.email=test@example.org", "protocol.file.allow=always"
    command = ["git", *(part for setting in settings for part in ("-c", setting)), *arguments]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def commit(project, *ignored):
    names = ".pytest_cache", ".benchmarks", "std*", "runpytest*", "tmp", *ignored
    (project.path / ".gitignore").write_text("\n".join(names))
    git(project.path, "init", "-qb", "main")
    git(project.path, "add", ".")
    git(project.path, "commit", "-qm", "base")

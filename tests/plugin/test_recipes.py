"""The CI recipes' own commands, in a scratch repository.

Installing takes minutes, so it is left out unless DEVPERF_SOURCE is the URL of the plugin's source.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from repositories import commit, git

RECIPES = Path(__file__).parents[2] / "examples/ci"
PROJECT = f"""
    [project]
    name = "library"
    version = "1"
    optional-dependencies.test = ["pytest-devperf[html] @ {os.environ.get("DEVPERF_SOURCE")}"]
    [tool.setuptools]
    py-modules = ["library"]
"""


@pytest.fixture
def repository(project, tmp_path):
    project.write(PROJECT, "pyproject.toml", header="")
    project.write("COST = 1000", "library.py", header="")
    project.write("from library import COST\ndef test_it(devperf): devperf(steady, X, COST)")
    project.run("--devperf-update")
    commit(project, "devperf*", "*.egg-info", "__pycache__")
    return project


def change(repository, cost):
    repository.write(f"COST = {cost}", "library.py", header="")
    git(repository.path, "commit", "-qam", f"cost {cost}")
    return git(repository.path, "rev-parse", "HEAD").strip()


def run_job(name, repository, home, **variables):
    """The exit code of each step that ran."""
    recipe = yaml.safe_load((RECIPES / name).read_text())
    if "jobs" in recipe:
        [job] = recipe["jobs"].values()
        scripts = [step["run"] for step in job["steps"] if "run" in step]
    else:
        install, *rest = recipe["devperf"]["script"]
        scripts = [install, "\n".join(rest)]
    installing = "DEVPERF_SOURCE" in os.environ
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    if installing and "TORCH_PYTHON" not in scripts[0]:  # as a hosted runner's own Python is
        own = yaml.safe_load((RECIPES / "github-gpu.yml").read_text())["jobs"]["stored"]["steps"]
        scripts[0] = own[1]["run"].replace('"$RUNNER_TEMP/venv/bin/python" -m pip', "true") + (
            f'PATH="$RUNNER_TEMP/venv/bin:$PATH"; {scripts[0]}'
        )
    files = {"GITHUB_PATH": home / "path", "GITHUB_STEP_SUMMARY": home / "summary"}
    files["GITHUB_PATH"].touch()
    variables |= files | {"RUNNER_TEMP": home, "DEVICE": "cpu", "MODE": "--devperf"}
    variables["TARGETS"] = "cpu"
    codes = []
    for script in scripts[not installing :]:
        variables["PATH"] = ":".join([*files["GITHUB_PATH"].read_text().split(), path])
        environment = os.environ | {key: str(value) for key, value in variables.items()}
        done = subprocess.run(["bash", "-ec", script], cwd=repository.path, env=environment)
        codes.append(done.returncode)
    assert codes[:installing] == [0] * installing
    return codes[installing:]


@pytest.mark.parametrize("name", ["github-paired.yml", "github-gpu.yml"])
def test_a_github_job_fails_a_slower_commit_and_says_why(repository, tmp_path, name):
    change(repository, 2000)
    assert run_job(name, repository, tmp_path) == [1, 0]
    assert "regressed" in (tmp_path / "summary").read_text()
    assert (repository.path / "devperf/report.html").exists()


@pytest.mark.parametrize(("merged_results", "code"), [(True, 0), (False, 1)])
def test_gitlab_blames_no_request_for_the_target_branchs_loss(
    repository, tmp_path, merged_results, code
):
    fork_point = git(repository.path, "rev-parse", "HEAD").strip()
    target = change(repository, 2000)
    change(repository, 2001)
    variables = {"CI_MERGE_REQUEST_DIFF_BASE_SHA": fork_point}
    variables["CI_MERGE_REQUEST_TARGET_BRANCH_SHA"] = target * merged_results
    assert run_job("gitlab.yml", repository, tmp_path, **variables) == [code]
    assert (repository.path / "devperf/junit.xml").exists()
    assert len(json.loads((repository.path / "devperf/quality.json").read_text())) == code


def test_the_job_for_targets_fails_a_commit_that_does_more_work(repository, tmp_path):
    repository.write("def test_it(devperf): devperf(lambda: X.sin())")
    git(repository.path, "commit", "-qam", "base")
    repository.write("def test_it(devperf): devperf(lambda: X.sin().cos())")
    git(repository.path, "commit", "-qam", "more")
    assert run_job("github-target.yml", repository, tmp_path) == [1, 0]
    assert "regressed" in (tmp_path / "summary").read_text()


@pytest.mark.parametrize("name", ["github-paired.yml", "github-target.yml", "gitlab.yml"])
def test_a_forks_request_needs_no_variable_or_secret(name):
    assert not re.search(r"vars\.|secrets\.|\$\{?DEVPERF", (RECIPES / name).read_text())


def test_the_nightly_job_bisects_the_loss_that_its_history_shows(repository, tmp_path):
    records = Path.home() / "devperf-records/team/kernels"

    def night(number):
        repository.run(f"--devperf-json={records / f'{number}.json'}")

    for number in range(3):
        night(number)
    culprit = change(repository, 2000)
    change(repository, 2001)
    for number in (3, 4):
        night(number)
    variables = {"GITHUB_REPOSITORY": "team/kernels", "GITHUB_RUN_ID": 5}
    assert run_job("github-nightly.yml", repository, tmp_path, **variables) == [1, 0, 0]
    [answer] = (records / "bisected").iterdir()
    assert json.loads(answer.read_text())["first_bad"] == culprit


@pytest.mark.skipif(not shutil.which("actionlint"), reason="it needs actionlint on the PATH")
def test_the_github_recipes_pass_actionlint():
    recipes = list(RECIPES.glob("github-*.yml"))
    done = subprocess.run(["actionlint", *recipes], capture_output=True, text=True)
    assert (len(recipes), done.returncode, done.stdout) == (4, 0, "")

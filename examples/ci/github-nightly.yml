# .github/workflows/devperf-nightly.yml: each night's record, and the commit behind each loss.
# It installs your project's `test` extra, which must list pytest-devperf[html] @ git+URL@COMMIT.
# Set the variable TORCH_PYTHON to the runner's Python that has torch, unless that is python3.
name: devperf nightly
on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:
permissions:
  contents: read
env:
  TORCH_PYTHON: ${{ vars.TORCH_PYTHON }}
  DEVICE: cuda:0
jobs:
  history:
    runs-on: [self-hosted, linux] # always the same machine, which keeps the records
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # to bisect, and for the commits that the baselines were recorded from
      - name: Install
        # A new environment that also sees the runner's own torch, wherever that is installed.
        run: |
          "${TORCH_PYTHON:=python3}" -m venv --clear "$RUNNER_TEMP/venv"
          site=$(echo "$RUNNER_TEMP"/venv/lib/python*/site-packages)
          "$TORCH_PYTHON" -c 'import torch; print(torch.__path__[0] + "/..")' > "$site/torch.pth"
          "$RUNNER_TEMP/venv/bin/python" -m pip install --editable ".[test]"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      - run: >-
          flock "/tmp/devperf-gpu${CUDA_VISIBLE_DEVICES:-}.lock"
          python -m pytest --devperf-device="$DEVICE"
          --devperf-json="$HOME/devperf-records/$GITHUB_REPOSITORY/$GITHUB_RUN_ID.json"
      - if: ${{ !cancelled() }}
        run: |
          devperf history "$HOME/devperf-records/$GITHUB_REPOSITORY"/*.json \
            --html devperf/history.html --json devperf/changes.json
      - name: Bisect each new loss
        if: ${{ !cancelled() }}
        run: |
          flock "/tmp/devperf-gpu${CUDA_VISIBLE_DEVICES:-}.lock" python - <<'END'
          import json, os, pathlib, subprocess
          answers = pathlib.Path.home() / "devperf-records" / os.environ["GITHUB_REPOSITORY"] / "bisected"
          answers.mkdir(exist_ok=True)
          for finding in json.loads(pathlib.Path("devperf/changes.json").read_text())["findings"]:
              worst, good, bad = finding["changes"][0], finding["previous_commit"], finding["commit"]
              answer = answers / f"{bad}.json"
              if finding["kind"] == "step" and worst["change_pct"] < 0 and good and good != bad:
                  if not answer.exists():
                      options = [*worst["selector"], f"--devperf-device={os.environ['DEVICE']}"]
                      subprocess.run(["devperf", "bisect", good, bad, f"--json={answer}", "--", *options])
          END
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devperf-history
          path: devperf/

# .github/workflows/devperf.yml: the committed baselines, on your own GPU runner.
# It installs your project's `test` extra, which must list pytest-devperf[html] @ git+URL@COMMIT.
# Set the variable TORCH_PYTHON to the runner's Python that has torch, unless that is python3.
#
# No workflow file can keep a fork's code off your machine, since a pull request can edit it. In
# Settings > Actions, require approval for all external contributors, or keep the repository private.
name: devperf
on:
  push:
  workflow_dispatch: # start it by hand to record; then run `devperf accept run.json` and commit
permissions:
  contents: read
env:
  TORCH_PYTHON: ${{ vars.TORCH_PYTHON }}
  DEVICE: cuda:0
jobs:
  stored:
    runs-on: [self-hosted, linux]
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # on a CPU, for the commits that the baselines were recorded from
      - name: Install
        # A new environment that also sees the runner's own torch, wherever that is installed.
        run: |
          "${TORCH_PYTHON:=python3}" -m venv --clear "$RUNNER_TEMP/venv"
          site=$(echo "$RUNNER_TEMP"/venv/lib/python*/site-packages)
          "$TORCH_PYTHON" -c 'import torch; print(torch.__path__[0] + "/..")' > "$site/torch.pth"
          "$RUNNER_TEMP/venv/bin/python" -m pip install --editable ".[test]"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
      # Jobs take turns on a GPU. To use several, give each runner its own CUDA_VISIBLE_DEVICES.
      - env:
          MODE: ${{ github.event_name == 'workflow_dispatch' && '--devperf-update' || '--devperf' }}
        run: >-
          flock "/tmp/devperf-gpu${CUDA_VISIBLE_DEVICES:-}.lock"
          python -m pytest "$MODE" --devperf-device="$DEVICE" --devperf-json=devperf/run.json
          --devperf-markdown=devperf/summary.md --devperf-html=devperf/report.html
      - if: ${{ !cancelled() && hashFiles('devperf/summary.md') != '' }}
        run: cat devperf/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devperf
          path: devperf/

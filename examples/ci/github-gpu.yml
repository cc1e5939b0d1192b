# .github/workflows/devperf.yml: the committed baselines, on your own GPU runner.
name: devperf
on:
  pull_request:
  workflow_dispatch: # start it by hand to record; then run `devperf accept run.json` and commit
permissions:
  contents: read
jobs:
  stored:
    # A fork's code must not run on your own machine.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux] # with one runner for each GPU, so that jobs take turns on it
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      # The runner's own torch is kept. The extra names pytest-devperf.
      - run: |
          python3 -m venv --system-site-packages .venv
          .venv/bin/pip install --editable ".[test]"
      - env:
          MODE: ${{ github.event_name == 'workflow_dispatch' && '--devperf-update' || '--devperf' }}
        run: >-
          .venv/bin/pytest "$MODE" --devperf-device=cuda:0 --devperf-json=devperf/run.json
          --devperf-markdown=devperf/summary.md --devperf-html=devperf/report.html
      - if: ${{ !cancelled() && hashFiles('devperf/summary.md') != '' }}
        run: cat devperf/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devperf
          path: devperf/

# .github/workflows/devperf.yml: a pull request against its base, on a hosted runner.
# Set the variable DEVPERF_SOURCE to pytest-devperf's git URL, or to the path of its wheel.
name: devperf
on: pull_request
permissions:
  contents: read
jobs:
  paired:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 2 # the merge commit and its parents, of which the first is the base
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - name: Install # editable, so that the base can import its own copy
        env:
          DEVPERF_SOURCE: ${{ vars.DEVPERF_SOURCE }}
        run: pip install "${DEVPERF_SOURCE:?set it to where pytest-devperf is}" plotly --editable ".[test]"
      - run: >-
          pytest --devperf-against=HEAD^1
          --devperf-markdown=devperf/summary.md --devperf-html=devperf/report.html
      - if: ${{ !cancelled() && hashFiles('devperf/summary.md') != '' }}
        run: cat devperf/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devperf
          path: devperf/

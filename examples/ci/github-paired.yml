# .github/workflows/devperf.yml: a pull request against its base, on a hosted runner.
# It installs your project's `test` extra, which must list pytest-devperf[html] @ git+URL@COMMIT.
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
          fetch-depth: 0 # for the base, which is the first parent, and for Devperf-Accept trailers
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - name: Install # editable, so that the base can import its own copy
        run: pip install --editable ".[test]"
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

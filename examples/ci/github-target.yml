# .github/workflows/devperf.yml: GPU code at full size, on a hosted runner with no GPU.
# It installs your project's `test` extra, which must list pytest-devperf[html] @ git+URL@COMMIT.
name: devperf
on: pull_request
permissions:
  contents: read
env:
  TARGETS: h100
jobs:
  counted:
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
      - uses: actions/cache@v4 # the virtual GPU's build, and compiled kernels
        with:
          path: |
            ~/.cache/pytest-devperf
            ~/.triton/cache
          key: devperf-${{ github.run_id }}
          restore-keys: devperf-
      - name: Install # editable, so that the base can import its own copy
        run: pip install --editable ".[test]"
      - run: >-
          pytest --devperf-target="$TARGETS" --devperf-against=HEAD^1
          --devperf-markdown=devperf/summary.md --devperf-html=devperf/report.html
      - if: ${{ !cancelled() && hashFiles('devperf/summary.md') != '' }}
        run: cat devperf/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: devperf
          path: devperf/

# .gitlab-ci.yml: a merge request against its base.
# Set the variable DEVPERF_SOURCE to pytest-devperf's git URL, or to the path of its wheel.
devperf:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # so that the clone has the base
  script:
    # Editable, so that the base can import its own copy.
    - pip install "${DEVPERF_SOURCE:?set it to where pytest-devperf is}" plotly --editable ".[test]"
    # In a merged-results pipeline the head holds the target branch's tip, so that is the base.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - >-
      pytest --devperf-against="$base"
      --devperf-html=devperf/report.html --junitxml=devperf/junit.xml
  artifacts:
    when: always
    expose_as: devperf report
    paths: [devperf/report.html]
    reports:
      junit: devperf/junit.xml

# .gitlab-ci.yml: a merge request against its base.
devperf:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # so that the clone has the base
  script:
    # Editable, so that the base can import its own copy. The extra names pytest-devperf.
    - pip install --editable ".[test]"
    - >-
      pytest --devperf-against="$CI_MERGE_REQUEST_DIFF_BASE_SHA"
      --devperf-html=devperf/report.html --junitxml=devperf/junit.xml
  artifacts:
    when: always
    expose_as: devperf report
    paths: [devperf/report.html]
    reports:
      junit: devperf/junit.xml

# .gitlab-ci.yml: a merge request against its base.
# It installs your project's `test` extra, which must list pytest-devperf[html] @ git+URL@COMMIT.
devperf:
  image: python:3.12
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
  variables:
    GIT_DEPTH: "0" # for the base, and for Devperf-Accept trailers
  script:
    # Editable, so that the base can import its own copy.
    - pip install --editable ".[test]"
    # In a merged-results pipeline the head holds the target branch's tip, so that is the base.
    - base=${CI_MERGE_REQUEST_TARGET_BRANCH_SHA:-$CI_MERGE_REQUEST_DIFF_BASE_SHA}
    - >-
      pytest --devperf-against="$base"
      --devperf-html=devperf/report.html --junitxml=devperf/junit.xml
      --devperf-gitlab=devperf/quality.json
  artifacts:
    when: always
    expose_as: devperf report
    paths: [devperf/report.html]
    reports:
      junit: devperf/junit.xml
      codequality: devperf/quality.json

# GitLab's widget shows what a merge request's report adds to its target branch's, which it needs.
devperf-target-branch:
  image: python:3.12
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
  script:
    - echo "[]" > quality.json
  artifacts:
    reports:
      codequality: quality.json

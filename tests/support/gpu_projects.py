"""What the tests of GPU targets share."""

H100 = "--devperf-target=h100"


def leads(result):
    """The first two parts of each case's reason."""
    return [case["reason"].split("; ")[:2] for case in result.cases]

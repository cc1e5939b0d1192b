"""These run on a virtual GPU, which needs a process of its own. `test_gpu_targets.py` starts it."""

import pytest


def pytest_ignore_collect(config):
    return None if config.getoption("devperf_target") else True


@pytest.fixture
def counted(devperf):
    """Returns the case's description."""

    def count(fn, *args, **keywords):
        devperf.configure(name=str(len(devperf.results)), **keywords)
        devperf(fn, *args)
        assert devperf.result.verdict == "new", devperf.result.reason
        return devperf.result.measurement.description

    return count

"""A case's time doesn't depend on how deep the stack is where it starts."""

import resource
import sys

import pytest

from pytest_devperf.stack import with_room


def most_page_faults():
    """Of a thousand calls, at the worst of some hundred depths."""

    def leaf():
        pass

    leaf.__code__ = leaf.__code__.replace(co_stacksize=64)  # more than one step of depth

    def at_depth(depth):
        if depth:
            return at_depth(depth - 1)
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(1000):
            leaf()
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    return max(map(at_depth, range(300)))


@pytest.mark.skipif(sys.platform != "linux", reason="it counts a thread's page faults")
def test_no_depth_maps_a_chunk_of_stack_for_each_call():
    assert with_room(most_page_faults) < 100

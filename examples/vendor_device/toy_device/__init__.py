"""All that a vendor writes for pytest-devperf: one hook.

The other modules stand in for the torch extension that a real vendor already has.
"""

import pytest


@pytest.hookimpl(optionalhook=True)
def pytest_devperf_device_types():
    from torch.profiler import ProfilerActivity

    from pytest_devperf import DeviceType

    from . import extension  # noqa: F401 - importing it teaches torch the device

    return [
        DeviceType("toy", collective_backend="gloo", profiler_activity=ProfilerActivity.CPU),
    ]

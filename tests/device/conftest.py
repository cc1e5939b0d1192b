import pytest

from pytest_devperf.devices import open_device, present_devices


@pytest.fixture(params=["cpu", "cuda:0", "xpu:0", "mps:0"], scope="session")
def device(request):
    """Every real backend. Those that this machine lacks are skipped."""
    if request.param not in present_devices():
        pytest.skip(f"there is no {request.param} here")
    return open_device(request.param, threads=1)

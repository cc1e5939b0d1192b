import pytest

from pytest_devperf.devices import BACKENDS, open_device, present_devices
from pytest_devperf.plugin.runtime.runtime import register_device_types


def pytest_generate_tests(metafunc):
    """Every backend, vendors' too. One that this machine lacks is skipped in the contract only."""
    if "device" in metafunc.fixturenames:
        register_device_types(metafunc.config.hook)
        present = {name.partition(":")[0] for name in present_devices()}
        everywhere = metafunc.module.__name__.endswith("test_contract")
        kinds = [kind for kind in BACKENDS if everywhere or kind in present]
        metafunc.parametrize("device", kinds, indirect=True, scope="session")


@pytest.fixture(scope="session")
def device(request):
    name = next((n for n in present_devices() if n.startswith(request.param)), None)
    if name is None:
        pytest.skip(f"there is no {request.param} device here")
    return open_device(name, threads=1)


@pytest.fixture
def cuda(device):
    if device.device.type != "cuda":
        pytest.skip("it needs CUDA")
    return device

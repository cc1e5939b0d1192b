"""Each target's constants."""

import dataclasses
import json

import pytest

from pytest_devperf import TARGETS
from pytest_devperf.errors import InputError
from pytest_devperf.prediction.constants import FITTED, Model
from pytest_devperf.prediction.kernels import kernel_time
from pytest_devperf.records.trace import Launch, Product

H100 = TARGETS["h100"]


@pytest.mark.parametrize("target", TARGETS.values(), ids=list(TARGETS))
def test_a_large_product_gets_most_of_the_peak(target):
    side = 8192
    form = Product(1, side, side, side)
    launch = Launch(None, "aten::mm", 6 * side**2, 2 * side**3, "float16", form=form)
    time = kernel_time(launch, Model(target))
    assert time.bound == "compute"
    most = 1.05 if target.name.startswith("rtx") else 1  # those run above their rated clock
    assert 0.5 < launch.flops / time.us / (target.tflops["float16"] * 1e6) < most


def test_a_target_of_ones_own_takes_those_of_the_most_similar():
    own = dataclasses.replace(H100, name="own", model="Own", bandwidth_gbps=2400)
    assert Model(own).constants == Model(H100).constants


def test_it_may_replace_some():
    own = Model(dataclasses.replace(H100, constants={"dense": 0.5}))
    assert own.constants == dataclasses.replace(Model(H100).constants, dense=0.5)
    assert own.version != Model(H100).version
    with pytest.raises(InputError, match="dense"):
        Model(dataclasses.replace(H100, constants={"dens": 0.5}))


def test_each_fit_names_its_sources():
    assert all(fit["sources"] for fit in json.loads(FITTED.read_text()))

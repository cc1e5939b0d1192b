"""Marks for what an older torch can't do."""

import pytest
import torch

from pytest_devperf.compat.torch_operators import SEES_COMPILED_CODE

counts_compiled_code = pytest.mark.skipif(
    not SEES_COMPILED_CODE, reason="this torch runs compiled code eagerly while it is counted"
)
shards_on_a_cpu = pytest.mark.skipif(torch.__version__ < "2.8", reason="this FSDP2 needs a GPU")

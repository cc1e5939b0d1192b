"""A process that takes a core and memory bandwidth in bursts, until its input is closed."""

import random
import select
import sys
import time

import numpy as np

source = np.ones(32 << 20, dtype=np.float32)
destination = source.copy()
while not select.select([sys.stdin], [], [], random.uniform(0.3, 3))[0]:
    end = time.monotonic() + random.uniform(0.5, 4)
    while time.monotonic() < end:
        destination[:] = source

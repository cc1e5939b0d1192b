"""A process that takes a core, or a GPU, and memory bandwidth in bursts, until its input ends."""

import random
import select
import sys
import time

import numpy as np

if sys.argv[1] == "cpu":
    source = np.ones(32 << 20, dtype=np.float32)
else:
    import torch

    source = torch.ones(256 << 20, device=sys.argv[1])
destination = source + 1
print("ready", flush=True)
while not select.select([sys.stdin], [], [], random.uniform(0.3, 3))[0]:
    end = time.monotonic() + random.uniform(0.5, 4)
    while time.monotonic() < end:
        destination[:] = source
        destination[0].item()  # waits for a GPU

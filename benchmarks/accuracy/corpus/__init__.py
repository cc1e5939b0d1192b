"""Real code changes, each with a check that shows its harm. A harmless one has none.

A change is a function that builds `(fn, *args)` for the code before it or after it. The kinds are
those that public performance fixes in torch, transformers, vllm and Liger-Kernel have undone.
"""

from . import first_half, second_half

HALVES = {"first half": first_half.CHANGES, "second half": second_half.CHANGES}
CHANGES = {name: change for half in HALVES.values() for name, change in half.items()}

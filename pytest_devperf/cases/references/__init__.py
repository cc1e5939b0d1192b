"""Holding a kernel to its reference: the same results, and a speed-up over it."""

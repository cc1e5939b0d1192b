"""Triton on the virtual GPU. A launch compiles its kernel for the target, and counts its work.

`driver` and `inductor` take launches over, and `autotuning` picks among configurations. `launches`
then has the `interpreter` run the integer part of a few programs, from the kernel's `ir`.
"""

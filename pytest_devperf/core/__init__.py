"""Immutable records, statistics and verdicts. No torch, no pytest, no I/O."""

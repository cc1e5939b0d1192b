"""Benchmarks that were written for other tools, gated as they stand."""

"""Gating the tests written for pytest-benchmark, and filling its reports."""

"""Putting a regression into words: its cause, and the call site to look at."""

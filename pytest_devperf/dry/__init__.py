"""Counting what a call does, with no stopwatch. docs/counts.md has the rules."""

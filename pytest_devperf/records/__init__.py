"""Immutable records of what is measured, stored and reported, and their codec."""

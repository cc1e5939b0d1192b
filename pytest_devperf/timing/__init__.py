"""Repeating a call from a cold cache or a warm one, and timing it."""

"""Putting back what a call changes, so that every repeat does the first call's work."""

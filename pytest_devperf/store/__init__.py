"""The files that users commit."""

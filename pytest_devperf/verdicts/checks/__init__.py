"""The checks. Each is one object in one file, with its line in `selection.py`."""

"""The other side of a paired run: its checkout, its build and its imports."""

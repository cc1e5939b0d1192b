"""Observing what a typical call's time doesn't show. Each file serves one or two checks."""

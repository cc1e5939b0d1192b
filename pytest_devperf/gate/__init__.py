"""The flow from a case to a baseline: evidence, findings, the verdict, and acceptance."""

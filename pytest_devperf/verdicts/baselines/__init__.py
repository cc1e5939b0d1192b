"""The baselines that users commit, and what an update writes to them."""

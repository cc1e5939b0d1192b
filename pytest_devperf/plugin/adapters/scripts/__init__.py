"""Training scripts, and those that use `triton.testing`, run unchanged and gated."""

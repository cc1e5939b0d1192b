"""Scripts that use `triton.testing`, run unchanged and gated."""

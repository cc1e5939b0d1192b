"""What a case is compared with: a stored baseline, its old code, or the base of a paired run."""

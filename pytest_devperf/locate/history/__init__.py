"""Many runs' records as a series for each case, and the changes in those."""

"""From a case to its verdict: how long to sample, in which processes, and against what."""

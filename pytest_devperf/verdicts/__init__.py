"""From measurements to verdicts and baselines. Nothing here runs a call, or needs torch."""

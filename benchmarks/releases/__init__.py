"""The gate's verdicts on pairs of public releases, beside those of a plain timing loop."""

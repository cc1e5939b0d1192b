"""`devperf doctor`: whether the gate works on this machine, and how sharp it can be."""

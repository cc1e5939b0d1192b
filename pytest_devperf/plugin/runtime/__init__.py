"""What every pytest process of a run has: options, devices, and a name for each test."""

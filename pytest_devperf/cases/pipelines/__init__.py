"""Steps with their data, scheduled over streams."""

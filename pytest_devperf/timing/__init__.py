"""The timing engine. It repeats a call from a cold cache or a warm one, and times it."""

"""A call as the user wrote it, and how to repeat it. Both engines start from its first call."""

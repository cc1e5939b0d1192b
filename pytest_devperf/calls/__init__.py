"""A call as the user wrote it, with its options and the conditions that it runs under."""

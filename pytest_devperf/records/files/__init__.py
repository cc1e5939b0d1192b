"""Reading and writing the files that users keep, without losing or misreading them."""

"""Finding when a case became slower: among commits, or among the records of many runs."""

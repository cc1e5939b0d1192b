"""Finding the commit at which a case became slower."""

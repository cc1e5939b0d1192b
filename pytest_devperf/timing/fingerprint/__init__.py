"""Finding what a case's speed depends on, apart from the machine."""

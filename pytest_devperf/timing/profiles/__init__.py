"""Finding the modules, operators and lines on which a call spends its time."""

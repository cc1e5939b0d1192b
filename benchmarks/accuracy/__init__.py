"""How often the gate is right, beside pytest-benchmark."""

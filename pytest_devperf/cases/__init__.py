"""What is measured: callables, operators and pipelines, in each mode and beside a reference."""

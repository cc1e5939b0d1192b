"""What is measured: callables and operators, in each mode, and beside a reference."""

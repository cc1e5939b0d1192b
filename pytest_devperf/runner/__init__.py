"""The gate's loop: measuring a case, in more processes if need be, until its verdict is settled."""

"""Code for a process that is a rank of a group, whether we or torchrun started it."""

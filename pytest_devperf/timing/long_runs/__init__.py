"""Many calls in a row whose state runs on, which show rare costs and leaks."""

"""Code for a worker: a child pytest run that measures what the controller orders."""

"""Code for the controller: the process that the user started, which judges and reports."""

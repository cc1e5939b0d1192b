"""What a pytest process does when another one directs it: as a worker, or as a rank."""

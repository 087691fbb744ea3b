"""What stops a version or warns of it: the source as a whole, its classes, its copies, and its `arrivals`."""

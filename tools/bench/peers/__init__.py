"""What markers are compared with. Each `cost` gives nanoseconds a marker."""

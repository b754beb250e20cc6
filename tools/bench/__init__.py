"""Measures the speed targets. Run it with `make bench`."""

"""One module for each group of targets, with a `measure(settings)` that yields rows."""

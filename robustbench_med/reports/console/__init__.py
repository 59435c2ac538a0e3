"""Results on the console, as tables or as JSON."""

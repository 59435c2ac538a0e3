"""Per-image predictions: the run folder that stores them, and files from elsewhere."""

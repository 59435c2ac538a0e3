"""The ways in which a dataset can lie on disk. Each has a reader that yields a `Source`."""

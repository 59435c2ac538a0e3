"""A whole study from one file: its definition, its steps, and the order in which they run."""

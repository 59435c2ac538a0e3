"""The LaTeX tables of a report."""

"""The vector figures of a report."""

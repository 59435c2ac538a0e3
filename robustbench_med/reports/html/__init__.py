"""report.html, the interactive page."""

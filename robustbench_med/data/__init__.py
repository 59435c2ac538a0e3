"""Data sources, their splits, and the cache of decoded images."""

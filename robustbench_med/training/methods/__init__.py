"""The training methods, each with its recipe and its stages."""

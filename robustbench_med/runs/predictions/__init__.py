"""Predictions files from elsewhere: reading them, and making runs of them."""

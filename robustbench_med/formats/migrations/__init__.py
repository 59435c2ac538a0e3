"""Brings files of an older format up to date as they are opened. No other code knows of those formats."""

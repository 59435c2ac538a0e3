"""The release gate: its criteria, its checks, and the files of its verdict."""

"""The files that robustmed stores, as types that need no torch. docs/formats.md describes them."""

"""Computes every figure once, from runs, as typed results. The console, reports and API only show them."""

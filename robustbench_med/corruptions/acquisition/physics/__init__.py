"""The physics that acquisition faults share, batched and independent of the batch.

Fourier transforms and sums over pixels are in float64, for the reason given in `processing/arithmetic.py`.
"""

"""Image corruptions as batched torch code. Importing a family's module registers its corruptions.

The definitions and parameters are ImageNet-C's (Hendrycks and Dietterich, ICLR 2019), as the
`imagecorruptions` package extends them to any image size (Michaelis et al., 2019).
"""

from robustbench_med.corruptions import blur, colour, noise

__all__ = ["blur", "colour", "noise"]

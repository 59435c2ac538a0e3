"""Image corruptions as batched torch code. Importing a family's module registers its corruptions.

The definitions and parameters are those of ImageNet-C (Hendrycks and Dietterich, ICLR 2019), as the
`imagecorruptions` package extends it to any image size (Michaelis et al., 2019), and of MedMNIST-C
(Di Salvo, Doerrich and Ledig, 2024).
"""

from robustbench_med.corruptions import blur, colour, digital, medmnist_c, noise, weather

__all__ = ["blur", "colour", "digital", "medmnist_c", "noise", "weather"]

"""ImageNet-C's 19 corruptions. Importing their modules registers them.

The definitions and parameters are those of Hendrycks and Dietterich (ICLR 2019), as the `imagecorruptions`
package extends them to any image size (Michaelis et al., 2019). Their quirks are kept, so that figures
compare with published ones. Each function is an `Operation`; see registry.py for its arguments.
"""

from robustbench_med.corruptions.imagenet_c import (
    blur,
    colour,
    digital,
    fog,
    frost,
    glass,
    noise,
    snow,
    spatter,
)

__all__ = ["blur", "colour", "digital", "fog", "frost", "glass", "noise", "snow", "spatter"]

"""The faults of real cameras and scanners, each with a level in a unit. Importing this registers them.

Each modality has a module, and `physics/` has what they share. docs/faults.md defines and shows every fault.
"""

from robustbench_med.corruptions.acquisition import camera, ct, mri, pathology, ultrasound, xray

__all__ = ["camera", "ct", "mri", "pathology", "ultrasound", "xray"]

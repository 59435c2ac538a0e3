"""The faults of real cameras and scanners, each with a level in a unit. Importing this registers them."""

from robustbench_med.corruptions.acquisition import camera

__all__ = ["camera"]

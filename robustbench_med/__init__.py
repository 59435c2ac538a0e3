"""Accuracy and calibration of medical image classifiers under image corruption.

The names in `__all__` are the public API; the submodules are not. They are declared in __init__.pyi, which
type checkers read too. Each is imported on first use, so that scoring never loads torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

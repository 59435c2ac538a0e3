"""Views turn stored predictions into other predictions, without the model.

Importing a view's module registers the view, with its options.
"""

from robustbench_med.views import abstention, calibration, conformal, operating_point, pooling, subgroups
from robustbench_med.views.pipeline import Views

__all__ = ["Views", "abstention", "calibration", "conformal", "operating_point", "pooling", "subgroups"]

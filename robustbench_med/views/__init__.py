"""Views turn stored predictions into other predictions, without the model.

Importing a view's module registers the view, with its options.
"""

from robustbench_med.views import calibration, operating_point, subgroups
from robustbench_med.views.pipeline import Views

__all__ = ["Views", "calibration", "operating_point", "subgroups"]

# The public API. lazy_loader reads these lines, and takes only relative imports.
# No subpackage or module may have one of these names: importing it would hide the function.

from .api.envelopes import envelope as envelope
from .api.inference import calibrate as calibrate
from .api.inference import evaluate as evaluate
from .api.inference import load_model as load_model
from .api.monitoring import monitor as monitor
from .api.results import compare as compare
from .api.results import ensemble as ensemble
from .api.results import errors as errors
from .api.results import gate as gate
from .api.results import load_run as load_run
from .api.results import plot as plot
from .api.results import report as report
from .api.results import summarise as summarise
from .api.training import train as train
from .compute.full_depth import full_depth as full_depth
from .core.errors import InputError as InputError
from .core.errors import RobustmedWarning as RobustmedWarning
from .core.version import __version__ as __version__
from .corruptions.apply import corrupt as corrupt
from .corruptions.custom import register_corruption as register_corruption
from .corruptions.custom import register_fault as register_fault
from .metrics import score as score
from .metrics.custom import register_metric as register_metric
from .training.methods.bgdb import BGDBLoss as BGDBLoss
from .training.step import TrainingStage as TrainingStage
from .training.training_batch import TrainingBatch as TrainingBatch

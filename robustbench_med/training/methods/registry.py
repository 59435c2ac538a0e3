"""The registry of methods."""

from robustbench_med.training.methods.baseline import Baseline, Bgdb
from robustbench_med.training.methods.contrastive import Contrastive
from robustbench_med.training.methods.diffusion import Diffmic, Simplex
from robustbench_med.training.methods.multi_task import MultiTask
from robustbench_med.training.stage import Method

METHODS: dict[str, type[Method]] = {
    "baseline": Baseline,
    "bgdb": Bgdb,
    "cl": Contrastive,
    "diffmic": Diffmic,
    "mtl": MultiTask,
    "simplex": Simplex,
}

"""The registry of methods."""

from robustbench_med.training.baseline import Baseline, Bgdb
from robustbench_med.training.contrastive import Contrastive
from robustbench_med.training.diffusion import Diffmic, Simplex
from robustbench_med.training.multi_task import MultiTask
from robustbench_med.training.stage import Method

METHODS: dict[str, type[Method]] = {
    "baseline": Baseline,
    "bgdb": Bgdb,
    "cl": Contrastive,
    "diffmic": Diffmic,
    "mtl": MultiTask,
    "simplex": Simplex,
}

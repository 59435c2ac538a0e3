"""Decides which of a sweep's networks are compiled.

By default it is those whose work repays the compiler's. The work is counted and not timed, so a busy machine
makes the same choice as an idle one.
"""

from contextlib import suppress

import numpy as np
import torch
from numpy.typing import NDArray

from robustbench_med.compute.compiling import CompiledNetwork, obstacle_in, say_runs_plainly
from robustbench_med.compute.devices import inference, to_device
from robustbench_med.evaluation.loaded_model import LoadedModel
from robustbench_med.evaluation.options import EvaluationOptions
from robustbench_med.models.classifier import Batch

_FEWEST_PASSES = 1000  # below this, the work is not even counted
_LEAST_SECONDS = 300  # of the plain network. Compiling takes up to a minute, and saves a fifth or more
_FLOPS_OF_A_THREAD, _FLOPS_OF_A_GPU = 1e11, 2e13  # in a second, roughly


def compile_if_it_pays(
    model: LoadedModel, images: int, sample: NDArray[np.uint8], options: EvaluationOptions
) -> None:
    """Have a model's network compiled at its next batch, if the options ask for that or the work repays it.

    Args:
        model: it keeps the choice, and the count of its passes, for later sweeps such as an envelope's.
        images: the number that this rank is about to show it, over all the conditions.
        sample: one of them, 1×C×H×W.
        options: the sweep's.
    """
    base, name = model.base, model.record.name
    if options.compile is False or base.compiled is not None:
        return
    base.planned_passes += images * model.passes_per_image
    if not (options.compile or _repays(model, sample, options)):
        return
    if obstacle := _obstacle(model, options):
        say_runs_plainly(name, obstacle)
        base.compiled = base.network
    else:
        base.compiled = CompiledNetwork(base.network, name, options.precision)


def _repays(model: LoadedModel, sample: NDArray[np.uint8], options: EvaluationOptions) -> bool:
    """Whether the plain network would be busy for long enough, by the operations of one image."""
    base, device = model.base, options.device
    if base.planned_passes < _FEWEST_PASSES or device.type == "mps" or base.obstacle_to_compiling():
        return False
    from torch.utils.flop_counter import FlopCounterMode  # here, because it is slow to load

    counter = FlopCounterMode(display=False)
    # A network that cannot be counted has no operations here, and the sweep reports any fault of its own.
    with suppress(Exception), inference(device, options.precision), counter:
        base.infer(Batch(to_device(sample, device)))
    rate = _FLOPS_OF_A_THREAD * torch.get_num_threads() if device.type == "cpu" else _FLOPS_OF_A_GPU
    return bool(base.planned_passes * counter.get_total_flops() / rate >= _LEAST_SECONDS)


def _obstacle(model: LoadedModel, options: EvaluationOptions) -> str | None:
    """Why compiling could change a model's figures, if it could."""
    settings = model.source.settings
    if settings.adapt:
        return "--adapt changes its weights or statistics for each condition"
    if settings.mc_dropout:
        return "--mc-dropout draws masks inside it"
    if options.precision == "bf16" and not options.compile:
        return "in bf16 that would round differently. To accept this, give --compile"
    return model.base.obstacle_to_compiling() or obstacle_in(model.base.network)

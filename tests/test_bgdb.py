from pathlib import Path

import pytest
import torch
from helpers import TINY, results, robustmed
from torch import nn

from robustbench_med import BGDBLoss, InputError
from robustbench_med.models.checkpoint import Checkpoint


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("term", ["simple", "vlb", "mu", "sigma"])
@pytest.mark.parametrize("dense", [False, True])
def test_each_term_is_not_zero_and_reaches_the_backbone(term, dense):
    backbone = nn.Conv2d(3, 4, 1)
    logits, labels = backbone(torch.randn(8, 3, 5, 6)), torch.randint(4, (8, 5, 6))
    value = BGDBLoss(4).terms(*((logits, labels) if dense else (logits[..., 0, 0], labels[:, 0, 0])))[term]
    value.backward()
    assert value.abs() > 1e-4
    assert backbone.weight.grad.abs().max() > 0


def test_the_loss_is_equation_15_and_terms_switch_off():
    logits, labels = torch.randn(16, 3), torch.randint(3, (16,))

    def run(**weights):
        torch.manual_seed(1)
        loss = BGDBLoss(3, **weights)
        with torch.random.fork_rng():
            terms = loss.terms(logits, labels)
        return loss(logits, labels).item(), {name: term.item() for name, term in terms.items()}

    total, t = run()
    assert total == pytest.approx(t["task"] + t["simple"] + 0.001 * t["vlb"] + t["mu"] + t["sigma"])
    assert run(hybrid_weight=0)[0] == pytest.approx(t["task"] + t["mu"] + t["sigma"])
    assert run(hybrid_weight=0, mu_weight=0, sigma_weight=0)[0] == pytest.approx(
        nn.functional.cross_entropy(logits, labels)
    )


def test_ignored_positions_count_for_nothing():
    logits, labels = torch.randn(2, 3, 4, 4, requires_grad=True), torch.randint(3, (2, 4, 4))
    labels[:, 0] = 255
    BGDBLoss(3, ignore_index=255)(logits, labels).backward()
    assert not logits.grad[:, :, 0].any()
    assert logits.grad[:, :, 1:].all()
    assert BGDBLoss(3, ignore_index=255)(logits[:, :, :1], labels[:, :1]) == 0


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match=r"\(4, 5\)"):
        BGDBLoss(3)(torch.zeros(4, 5), torch.zeros(4, dtype=torch.long))


@pytest.mark.slow
def test_a_saved_model_has_exactly_the_baselines_parameters(checkpoint, folders):
    robustmed("train", "bgdb", *TINY[1:], "--data", folders, "--epochs", 6, "--out", "bgdb")
    ours, baseline = Checkpoint.load(Path("bgdb")), Checkpoint.load(checkpoint)
    assert {n: w.shape for n, w in ours.weights.items()} == {n: w.shape for n, w in baseline.weights.items()}
    assert ours.identity() != baseline.identity()
    assert results("evaluate", "--model", "bgdb")[0]["accuracy"] > 0.8

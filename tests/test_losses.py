"""Each loss against its formula, and users' own losses and backbones."""

import math
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, advice, dataset, refusal, results, robustmed
from torch.nn import functional
from trainings import SHORT, interrupted_at, saved

import robustbench_med as rm
from robustbench_med.core.names import PRESETS
from robustbench_med.training.augment import augmix
from robustbench_med.training.batch_loader import balanced_chances, epoch_order
from robustbench_med.training.losses import LOSSES
from robustbench_med.training.methods.baseline import Mixed
from robustbench_med.training.methods.contrastive import supervised_contrastive_loss
from robustbench_med.training.methods.multi_task import MaskedCrossEntropy
from robustbench_med.training.recipe_file import load_recipe

P = [[0.7, 0.2, 0.1], [0.25, 0.25, 0.5], [0.1, 0.6, 0.3], [0.4, 0.4, 0.2]]
LOGITS, LABELS, COUNTS = torch.tensor(P).log() + 2, torch.tensor([0, 1, 1, 2]), torch.tensor([1600.0, 100, 1])
TRUE = [0.7, 0.25, 0.6, 0.2]
log = math.log


def loss_of(name, progress=0.0, **keys):
    loss = LOSSES[name](load_recipe("baseline", {"loss": name, **keys}), COUNTS)
    loss.progress = progress
    return pytest.approx(float(loss(LOGITS, LABELS)), rel=1e-4)


def reweighted(factors):
    """Each image's −log p of its class, after its probabilities are multiplied by factors(label)."""
    rows = [np.multiply(row, factors(label)) for row, label in zip(P, LABELS.tolist(), strict=True)]
    return [-log(row[label] / row.sum()) for row, label in zip(rows, LABELS.tolist(), strict=True)]


def test_class_weights():
    assert np.average(-np.log(TRUE), weights=[1 / 1600, 0.01, 0.01, 1]) == loss_of(
        "cross-entropy", class_weights=True
    )
    assert float(functional.cross_entropy(LOGITS, LABELS, 1 / COUNTS)) == loss_of(
        "cross-entropy", class_weights=True
    )


def test_focal():
    assert np.mean([-((1 - p) ** 2) * log(p) for p in TRUE]) == loss_of("focal")
    assert -np.mean(np.log(TRUE)) == loss_of("focal", focal_gamma=0.0)
    sure = torch.tensor([[200.0, 0, 0]], requires_grad=True)
    LOSSES["focal"](load_recipe("focal", {"focal_gamma": 0.5}), COUNTS)(sure, LABELS[:1]).backward()
    assert sure.grad.isfinite().all()


def test_label_smoothing_with_the_entropy_term():
    smoothed = -0.95 * np.log(TRUE) - 0.05 * np.log(P).mean(1)
    entropy = -(P * np.log(P)).sum(1)
    assert np.mean(smoothed - 0.1 * entropy) == loss_of("label-smoothing")


def test_logit_adjustment():
    assert np.mean(reweighted(lambda _: [1600, 100, 1])) == loss_of("logit-adjustment")
    assert np.mean(reweighted(lambda _: [40, 10, 1])) == loss_of("logit-adjustment", adjustment_tau=0.5)


def test_ldam_and_its_deferred_weights():
    margins = [0.5 / 1600**0.25, 0.5 / 100**0.25, 0.5]
    losses = reweighted(lambda y: [math.exp(-30 * margins[y]) if c == y else 1 for c in range(3)])
    assert np.mean(losses) == loss_of("ldam", progress=0.79)
    weights = [1e-4 / (1 - 0.9999**n) for n in (1600, 100, 100, 1)]
    assert np.average(losses, weights=weights) == loss_of("ldam", progress=0.8)


def test_ohem():
    assert -(log(0.25) + log(0.2)) / 2 == loss_of("ohem")
    assert -log(0.2) == loss_of("ohem", ohem_share=0.01)


def test_the_supervised_contrastive_loss():
    views = torch.tensor(
        [[2.0, 0], [3, 0], [0, 1], [0, -5]]
    )  # cosines: 1 in the first class, −1 in the other
    first, second = -log(math.e**2 / (math.e**2 + 2)), -log(math.e**-2 / (math.e**-2 + 2))
    loss = supervised_contrastive_loss(views, torch.tensor([0, 0, 1, 1]), 0.5)
    assert float(loss) == pytest.approx((first + second) / 2)


def test_the_second_head_leaves_unknown_values_out():
    assert float(MaskedCrossEntropy()(LOGITS, torch.tensor([0, -1, 1, -1]))) == pytest.approx(-log(0.42) / 2)
    assert MaskedCrossEntropy()(LOGITS, torch.full((4,), -1)) == 0


def test_mixup_is_the_loss_of_mixed_labels():
    one_hot = functional.one_hot(LABELS).float()
    expected = functional.cross_entropy(LOGITS, 0.3 * one_hot + 0.7 * one_hot.roll(1, 0))
    assert Mixed(LOGITS, 0.3).loss(functional.cross_entropy, LOGITS, LABELS) == pytest.approx(expected)


def test_balanced_sampling_draws_each_class_equally_often():
    labels = np.repeat([0, 2, 3], [5700, 240, 60])
    order = epoch_order(np.arange(6000), balanced_chances(labels), np.random.default_rng(0))
    assert np.bincount(labels[order]) == pytest.approx([2000, 0, 2000, 2000], abs=120)


@pytest.mark.parametrize("channels", [1, 3])
def test_augmix_is_seeded_and_drawn_for_each_image(channels):
    copies = np.random.default_rng(0).integers(256, size=(1, channels, 16, 16), dtype=np.uint8).repeat(3, 0)
    first, again = (augmix(copies, np.random.default_rng(1)) for _ in range(2))
    assert first.shape == copies.shape
    assert (first == again).all()
    assert len(np.unique(first, axis=0)) == 3


@pytest.fixture(scope="module")
def lesions(ham10000, tmp_path_factory):
    """HAM10000's four largest classes, 400 of one and 150 of each other, with their body sites."""
    table = pd.read_csv(ham10000 / "HAM10000_metadata.csv").drop_duplicates("lesion_id")
    parts = [
        table[table.dx == dx][:count] for dx, count in {"nv": 400, "mel": 150, "bcc": 150, "bkl": 150}.items()
    ]
    pd.concat(parts).to_csv(path := tmp_path_factory.mktemp("lesions") / "labels.csv", index=False)
    return ["--data", path, "--images", ham10000, "--size", 32]


@pytest.mark.slow
@pytest.mark.parametrize("method", [*PRESETS, "cl", "mtl"])
def test_each_method_learns_on_real_data_and_combines_with_robust(lesions, method):
    robust = ["--set", "robust=speckle_noise", "--set", "robust_severities=1"]
    robustmed("train", method, *TINY[1:], *lesions, *robust, "--epochs", 5, "--out", "model")
    clean, noisy = results("evaluate", "--model", "model", "--corruption", "speckle", "--severity", 1)
    assert clean["kappa_low"] > 0.1
    assert clean["auroc"] > 0.7
    assert noisy["seen"]


def weights(path):
    return saved(path).weights


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return all(torch.equal(first[name], second[name]) for name in first)


@pytest.mark.slow
def test_every_piece_changes_the_training(folders):
    table = pd.DataFrame({"image": [str(p.relative_to(folders)) for p in sorted(folders.glob("*/*"))][40:]})
    table.assign(label=table.image.str.split("/").str[0], site=["arm", "leg", "", "unknown"] * 50).to_csv(
        "t.csv"
    )
    command = [*TINY[1:], "--data", "t.csv", "--images", folders, "--size", 16, "--epochs", 1]
    found = set()
    for name in ("baseline", *PRESETS, "baseline --set dropout=0.3", "mtl --set auxiliary=Site"):
        said = robustmed("train", *name.split(), *command, "--out", name).stderr
        found.add(float(weights(name)["conv1.0.weight"].sum()))
    assert len(found) == len(PRESETS) + 3
    assert "2 values, unknown for" in said
    assert "has site" in advice("train", "mtl", *command, "--out", "other")
    Path("t.csv").write_text(Path("t.csv").read_text().replace("arm", "leg", 30))
    assert "not this training's" in refusal("train", *name.split(), *command, "--out", name)


def test_a_second_table_can_give_the_attribute(folders):
    pd.DataFrame(
        {"image": ["mild/1.png", "mild/2.png", "mild/2.png"], "site": ["arm", "leg", "back"]}
    ).to_csv("t.csv")
    data = dataset(folders, metadata="t.csv", group_column="none")
    sites = dict(zip(data.ids, data.attributes["site"], strict=True))
    assert (sites["mild/1.png"], sites["mild/2.png"], sites["mild/3.png"]) == ("arm", "", "")


def test_ldam_predicts_scaled_cosines_and_reaches_its_last_fifth(folders, monkeypatch):
    reached = []
    weigh = LOSSES["ldam"].class_weights
    monkeypatch.setattr(
        LOSSES["ldam"], "class_weights", lambda self: reached.append(self.progress) or weigh(self)
    )
    robustmed("train", "ldam", *SHORT[1:], "--data", folders, "--out", "model")
    assert reached == pytest.approx(np.arange(18) / 18)
    head = rm.load_model("model").network.fc
    assert head(7 * head.weight).diagonal().tolist() == pytest.approx([30] * 3)


def test_the_contrastive_classifier_leaves_the_encoder_alone(folders):
    for rate in (0.01, 0.1):
        keys = ["--set", f"head_learning_rate={rate}", "--set", "head_epochs=1"]
        robustmed("train", "cl", *SHORT[1:], "--data", folders, "--epochs", 1, *keys, "--out", rate)
    first, second = weights("0.01"), weights("0.1")
    assert {name for name in first if not torch.equal(first[name], second[name])} == {"fc.weight", "fc.bias"}


OWN = """
import torch
from torch import nn
from torch.nn import functional as F

open("ran", "w").close()
module = nn.CrossEntropyLoss()

def plain(logits, labels):
    return F.cross_entropy(logits, labels)

def weighted(logits, labels, class_counts, power=0.0):
    return F.cross_entropy(logits, labels, class_counts**power)

def built(classes):
    assert classes == 3
    return nn.CrossEntropyLoss()

def unreduced(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")

def broken(logits, labels):
    return logits @ labels

class Learned(nn.Module):
    def __init__(self, class_counts, spread):
        super().__init__()
        torch.save(class_counts, "counts.pt")
        self.shift = nn.Parameter(spread * torch.randn(len(class_counts)))

    def forward(self, logits, labels):
        torch.save(self.shift.data, "shift.pt")
        return F.cross_entropy(logits + self.shift, labels)

def soft(classes):
    return nn.Sequential(Net(classes), nn.Softmax(1))

class Net(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.conv, self.fc = nn.Conv2d(3, 4, 8, 8), nn.Linear(64, classes)

    def forward(self, images):
        return self.fc(self.conv(images).relu().view(len(images), -1))
"""


@pytest.fixture
def train(folders):
    Path("own.py").write_text(OWN)

    def command(out, *keys):
        settings = [word for key in keys for word in ("--set", key)]
        return ["train", *SHORT, "--data", folders, *settings, "--out", out]

    return command


@pytest.mark.slow
def test_an_own_loss_shares_all_else_with_the_baseline(train):
    robustmed(*train("baseline"))
    for name in ("plain", "module", "built", "weighted"):
        robustmed(*train(name, f"loss=own.py:{name}"))
        assert same_weights("baseline", name) or name == "weighted"
    torch.testing.assert_close(weights("weighted"), weights("baseline"), atol=1e-3, rtol=0)
    robustmed(*train("inverse", "loss=own.py:weighted", "loss_options={power = -3.0}"))
    assert not same_weights("baseline", "inverse")
    Path("ran").unlink()
    robustmed("evaluate", "--model", "plain")
    assert not Path("ran").exists()


def test_a_loss_with_parameters_is_trained_and_resumed(train, folders):
    keys = "loss=own.py:Learned", "loss_options={spread = 0.0}"
    robustmed(*train("whole", *keys))
    data = dataset(folders)
    assert torch.load("counts.pt").tolist() == np.bincount(data.labels[data.rows("train")]).tolist()
    assert (shift := torch.load("shift.pt")).abs().max() > 1e-3

    with interrupted_at(12):
        robustmed(*train("resumed", *keys), code=130)
    assert "Resuming at step 9" in robustmed(*train("resumed", *keys)).stderr
    assert torch.equal(shift, torch.load("shift.pt"))
    assert same_weights("whole", "resumed")


def test_an_edit_of_the_losss_file_makes_another_training(train):
    command = train("model", "loss=own.py:plain")
    robustmed(*command)
    assert "already trained" in robustmed(*command).stderr
    Path("own.py").write_text(OWN.replace("functional as F", "modules as F"))
    assert "not this training's" in refusal(*command)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        (["loss=own.py:unreduced"], "must return one number"),
        (["loss=own.py:broken"], "own.py:broken failed: RuntimeError"),
        (["loss=own.py:Learned"], "needs spread"),
        (["loss=own.py:weighted", "loss_options={powr = 1}"], "Did you mean 'power'"),
        (["loss=own.py:plain", "class_weights=true"], "can ask for class_counts"),
        (["loss=focul"], "Did you mean 'focal'"),
        (["focal_gamma=1"], 'does nothing without loss = "focal"'),
        (["loss_options={a = 1}"], "does nothing without a loss of your own"),
        (["method=ldam", "loss=focal"], "no longer ldam"),
        (["backbone=own.py:module"], "takes the number of classes"),
        (["backbone=own.py:soft"], "Remove its softmax"),
        (["method=simplex", "backbone=own.py:Net"], "only timm's"),
    ],
)
def test_a_piece_that_cannot_work_is_refused(train, keys, cause):
    assert cause in refusal(*train("model", *keys))


@pytest.mark.slow
def test_a_checkpoint_of_an_own_backbone_runs_no_code_unasked(train):
    robustmed(
        *train(
            "model",
            "backbone=own.py:Net",
            "robust=true",
            "robust_severities=1",
            "robust_calibration=isotonic",
        )
    )
    Path("ran").unlink()
    for command in (
        ["evaluate"],
        ["profile"],
        ["explain", "--out", "maps"],
        ["calibrate", "--out", "cooled"],
    ):
        assert "--trust" in advice(*command, "--model", "model")
    with pytest.raises(rm.InputError, match="--trust"):
        rm.load_model("model")
    assert not Path("ran").exists()

    (expected,) = results("evaluate", "--model", "model", "--trust", "--out", "run")
    assert rm.evaluate(rm.load_model("model", trust=True)).nll[0] == pytest.approx(expected["nll"])
    robustmed("explain", "--model", "model", "--trust", "--out", "maps")
    os.renames("own.py", "moved/own.py")
    assert "--arch FILE.py:NAME" in advice("evaluate", "--model", "model", "--trust")
    moved = ["evaluate", "--model", "model", "--arch", "moved/own.py:Net", "--out", "run"]
    assert "1 reused" in robustmed(*moved).stderr
    Path("moved/own.py").write_text(OWN.replace("relu()", "tanh()"))
    assert "not the code that model was trained with" in robustmed(*moved, code=2).stderr

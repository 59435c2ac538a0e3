from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import refusal, results, robustmed, stored
from trainings import SHORT_HEAD, interrupted_at, saved

from robustbench_med import evaluate, load_model
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder
from robustbench_med.runs.folder import RunFolder


@pytest.fixture(scope="module")
def short(folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "short"
    robustmed("train", "simplex", *SHORT_HEAD, "--data", folders, "--out", path)
    return path


@pytest.fixture
def train(folders):
    return ["train", "simplex", *SHORT_HEAD, "--data", folders, "--out", "model"]


def test_both_methods_learn_and_differ_in_the_two_switches(simplex, diffmic):
    assert all(row["accuracy"] > 0.8 for row in results("evaluate", "--model", simplex, diffmic))
    heads = [saved(path).header.architecture.head for path in (simplex, diffmic)]
    assert [(head.label_space, head.fusion) for head in heads] == [
        ("clr", "transformer"),
        ("one-hot", "static"),
    ]


def test_a_reused_encoder_is_recorded_and_stays_frozen(simplex, diffmic):
    first, second = saved(simplex), saved(diffmic)
    assert first.header.encoder.digest == second.header.encoder.digest == second.encoder_digest()
    assert (first.header.encoder.taken_from, second.header.encoder.taken_from) == (None, "simplex")
    (row,) = results("evaluate", "--model", diffmic, "--readout", "encoder", "--split", "val")
    assert second.header.encoder.val_accuracy == row["accuracy"]


def test_reusing_ones_own_encoder_gives_the_same_model(train, short):
    assert "encoder alone" in robustmed(*train, "--encoder", short).stderr
    assert saved("model").identity() == saved(short).identity()


@pytest.mark.parametrize(("setting", "same"), [("finetune=true", False), ("cached_views=0", True)])
def test_only_finetuning_changes_the_encoder(train, short, setting, same):
    robustmed(*train, "--encoder", short, "--set", setting, "--set", "head_epochs=1")
    assert (saved("model").header.encoder.digest == saved(short).header.encoder.digest) == same


def test_the_heads_epoch_can_be_picked_by_another_metric(train, short):
    done = robustmed(*train, "--encoder", short, "--set", "head_select=qwk")
    assert "the best by validation QWK" in done.stderr


def test_an_encoder_that_does_not_fit_is_refused(train, short, checkpoint):
    assert "no dual-stream encoder" in refusal(*train, "--encoder", checkpoint)
    assert "may have seen these test images" in refusal(*train, "--encoder", short, "--split-seed", 1)
    assert "input_size 32, not 64" in refusal(*train, "--encoder", short, "--input-size", 64)


@pytest.mark.parametrize("step", [0, 13])
@pytest.mark.slow
def test_a_training_interrupted_in_the_head_ends_the_same(train, short, step):
    with interrupted_at(step, stage="head"):
        robustmed(*train, code=130)
    assert "Encoder epoch" not in robustmed(*train).stderr
    assert saved("model").identity() == saved(short).identity()


@pytest.mark.parametrize("backbone", ["test_vit", "test_convnext"])
@pytest.mark.slow
def test_other_backbones_train_and_explain(train, backbone):
    robustmed(*train, "--backbone", backbone, "--size", 64, "--set", "head_epochs=1")
    assert results("explain", "--model", "model", "--out", "maps")[0]["layer"] in ("blocks.5", "stages.2")


@pytest.mark.parametrize("sampling", [[], ["--sampler", "ddpm", "--steps", 20]])
@pytest.mark.slow
def test_predictions_do_not_depend_on_batch_size_or_company(simplex, diffmic, sampling):
    for size, models in ((64, [simplex, diffmic]), (7, [diffmic, simplex]), (1, [diffmic])):
        robustmed(
            "evaluate", "--model", *models, *sampling, "--sigma", 0.05, "--batch-size", size, "--out", size
        )
    for size in ("7", "1"):
        for slot, probabilities in stored(size).items():
            np.testing.assert_allclose(probabilities, stored("64")[slot], rtol=0, atol=1e-5)


def test_predict_does_not_depend_on_order(simplex):
    images = torch.randint(256, (3, 3, 64, 64), generator=torch.Generator().manual_seed(0)).byte()
    model = load_model(simplex)
    torch.testing.assert_close(
        model.predict(images.flip(0)).flip(0), model.predict(images), atol=1e-5, rtol=0
    )


def test_models_with_one_encoder_share_its_pass(simplex, diffmic, monkeypatch):
    passes, forward = [], DualStreamEncoder.forward
    monkeypatch.setattr(
        DualStreamEncoder, "forward", lambda self, x: passes.append(len(x)) or forward(self, x)
    )
    robustmed("evaluate", "--model", simplex, diffmic)
    assert sum(passes) == 72


def test_sampling_options_are_named_and_recorded(simplex, checkpoint):
    options = ["evaluate", "--model", simplex, checkpoint, "--out", "run"]
    assert [row["model"] for row in results(*options, "--steps", 10, "--draws", 36)] == ["simplex", "tiny"]
    assert [row["model"] for row in results(*options, "--readout", "single")] == [
        "simplex [readout=single]",
        "tiny",
    ]
    run = RunFolder(Path("run"))
    assert run.manifest().models[-1].details.sampling == {
        "readout": "single",
        "sampler": "ddim",
        "draws": 36,
        "steps": 10,
    }
    extras = {cell.slot.model: cell.extras for cell in run.cells()}
    assert (
        extras["simplex"]["spread_of_draws"].mean()
        > 0
        == extras["simplex [readout=single]"]["spread_of_draws"].max()
    )
    logits = np.log(stored("run")["tiny", "clean", 0])
    np.testing.assert_allclose(extras["tiny"]["variance_of_logits"], logits.var(1))
    assert "for diffusion models" in refusal("evaluate", "--model", checkpoint, "--draws", 5)
    assert "steps cannot be 1001" in refusal("evaluate", "--model", simplex, "--steps", 1001)


@pytest.mark.slow
def test_with_the_papers_denoiser_only_the_clr_has_a_softmax_readout(folders, short):
    models = ["simplex", "diffmic"]
    options = [*SHORT_HEAD, "--data", folders, "--encoder", short, "--set", "denoiser=paper"]
    for method in models:
        robustmed("train", method, *options, "--out", method)
    assert saved("simplex").header.recipe["denoiser"] == "paper"
    mean, logit_mean = (evaluate(models, readout=name).nll for name in ("mean", "logit-mean"))
    assert (mean == logit_mean).tolist() == [False, True]

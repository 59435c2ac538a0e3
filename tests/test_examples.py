"""The methods under examples/."""

import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from helpers import ROOT, results, robustmed
from test_step import changed_weights
from torch.distributions import Normal, kl_divergence
from trainings import interrupted_at, saved

import robustbench_med as rm

EXAMPLES = ROOT / "examples"
TINY_DGCMM = """
def tiny(classes):
    return Network(classes, "test_resnet", pretrained=False)
"""


@pytest.mark.parametrize("name", ["dgcmm.py", "uniformer.py"])
def test_they_use_only_public_names(name):
    lines = re.findall(
        r"^(?:from|import) robustbench_med.*", (EXAMPLES / name).read_text("utf-8"), re.MULTILINE
    )
    for line in lines:
        assert set(line.removeprefix("from robustbench_med import ").split(", ")) <= set(rm.__all__)


def test_uniformer_has_its_published_number_of_parameters():
    network = runpy.run_path(EXAMPLES / "uniformer.py")["UniFormerS"](1000)
    assert sum(weight.numel() for weight in network.parameters()) == 21_545_256


@pytest.mark.slow
def test_uniformer_trains_by_its_recipe_from_the_hubs_weights(folders, monkeypatch):
    published = runpy.run_path(EXAMPLES / "uniformer.py")["UniFormerS"](1000).state_dict()
    torch.save({"model": published}, "stand-in.pth")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda repository, file: "stand-in.pth")
    options = ["--data", folders, "--size", 32, "--epochs", 1, "--device", "cpu"]
    robustmed("train", EXAMPLES / "uniformer.toml", *options, "--out", "model")
    for name in ("patch_embed1.proj.weight", "blocks2.3.mlp.fc1.weight", "blocks4.2.attn.qkv.weight"):
        assert 0 < (saved("model").weights[name] - published[name]).abs().max() < 1e-3
    assert results("evaluate", "--model", "model", "--trust", "--limit", 8)[0]["n"] == 8


def test_dgcmms_kl_and_draws_are_those_of_its_gaussians():
    dgcmm = runpy.run_path(EXAMPLES / "dgcmm.py")
    torch.manual_seed(0)
    mean, log_variance = torch.randn(2, 5, 3)
    gaussians = Normal(mean, log_variance.exp().sqrt())
    expected = kl_divergence(gaussians, Normal(0, 1)).sum(1).mean()
    torch.testing.assert_close(dgcmm["kl_to_standard_normal"](mean, log_variance), expected)
    codes = dgcmm["draw_codes"](mean.expand(5000, 5, 3), log_variance)
    torch.testing.assert_close(codes.std(0), gaussians.stddev, rtol=0.05, atol=0)


@pytest.mark.slow
def test_dgcmm_learns_and_its_second_stage_trains_the_classifier_alone_and_resumes(folders):
    shutil.copy(EXAMPLES / "dgcmm.toml", ".")
    Path("dgcmm.py").write_text((EXAMPLES / "dgcmm.py").read_text("utf-8") + TINY_DGCMM, "utf-8")
    command = ["train", "dgcmm.toml", "--backbone", "dgcmm.py:tiny", "--data", folders, "--size", 32]
    command += ["--set", "batch_size=16", "--set", "learning_rate=0.003", "--device", "cpu"]
    robustmed(*command, "--epochs", 5, "--out", "model")
    assert results("evaluate", "--model", "model", "--trust")[0]["kappa_low"] > 0.2

    short, shorter = (
        [*command, "--epochs", 1, "--set", f"step_options={{head_epochs = {n}}}"] for n in (3, 1)
    )
    robustmed(*short, "--out", "whole")
    with interrupted_at(12, "head"):
        robustmed(*short, "--out", "resumed", code=130)
    assert "Resuming at step 9" in robustmed(*short, "--out", "resumed").stderr
    assert changed_weights("whole", "resumed") == set()
    robustmed(*shorter, "--out", "shorter")
    assert changed_weights("whole", "shorter") == {"classifier.weight", "classifier.bias"}

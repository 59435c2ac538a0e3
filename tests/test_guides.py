"""Runs the guides in docs/ as they are written."""

import json
import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torchvision
from helpers import ROOT, TINY, altered, results, robustmed, save_image, stored
from PIL import Image

pytestmark = pytest.mark.slow


def blocks(page, language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL
    )


def commands(page):
    """The page's commands, with its shell variables filled in."""
    variables = {}
    for line in "".join(blocks(page, "sh")).splitlines():
        if match := re.fullmatch(r'(\w+)="(.*)"', line):
            variables[match[1]] = match[2]
        else:
            program, *arguments = shlex.split(re.sub(r"\$(\w+)", lambda each: variables[each[1]], line))
            assert program == "robustmed"
            yield arguments


def train_elsewhere(pipeline):
    """Write the label table, the weights and the predictions of someone's own loop."""
    table = pd.DataFrame({"image": [f"{index}.png" for index in range(360)], "patient": np.arange(360) // 2})
    table["label"] = np.where(table.patient % 2, "malignant", "benign")
    table["split"] = np.repeat(["train", "val", "test"], 120)
    for index, name in enumerate(table.image):
        save_image(Path("images", name), index, 4 * (index // 2 % 2) if index % 11 else 2, 80)
    inputs = torch.stack([pipeline(Image.open(Path("images", name))) for name in table.image])
    labels = torch.tensor((table.label == "malignant").to_numpy(int))
    torch.manual_seed(0)
    network = torchvision.models.resnet18(num_classes=2)
    optimiser = torch.optim.AdamW(network.parameters(), 3e-4)
    for rows in torch.arange(120).view(4, 30).repeat(4, 1):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(network(inputs[rows]), labels[rows]).backward()
        optimiser.step()
    torch.optim.swa_utils.update_bn([inputs[:120]], network)
    torch.save(network.eval().state_dict(), "best.pth")
    table[120:].to_csv("labels.csv", index=False)
    logits = network(inputs[240:]).detach()
    own = table[240:][["image", "label"]]
    own.assign(
        **dict(zip(["prob_benign", "prob_malignant"], logits.softmax(1).T.numpy(), strict=True))
    ).to_csv("own.csv", index=False)
    return logits


def test_from_ones_own_checkpoint_to_a_gate():
    Path("pipeline.py").write_text(blocks("your-model.md", "python")[0])
    logits = train_elsewhere(runpy.run_path("pipeline.py")["validation"])
    said = "".join(robustmed(*each).output for each in commands("your-model.md"))
    assert "best matches own.csv" in said
    assert "0 of 120 decisions changed" in said
    temperature = float(re.search(r"Temperature: (\S+)\. Divide", said)[1])
    assert temperature == pytest.approx(json.loads(Path("best.json").read_text())["temperature"], rel=1e-5)
    shipped = (logits / temperature).softmax(1)
    np.testing.assert_allclose(stored("runs/calibrated")["best+temperature", "clean", 0], shipped, atol=1e-4)
    assert len(pd.read_csv("report/results.csv")) == 2 * 7


@pytest.mark.parametrize("is_worse", [False, True])
def test_a_release_is_gated_and_the_verdict_is_kept(folders, checkpoint, is_worse):
    shutil.copytree(folders, "data")
    shutil.copy(checkpoint, "released")
    altered(checkpoint, "candidate", lambda weights: -weights if is_worse else weights * 1.01)
    Path("suite.toml").write_text(blocks("your-release.md", "toml")[0])
    *evaluations, gate, (*as_json, _, file), report = commands("your-release.md")
    for each in evaluations:
        robustmed(*each)
    assert ("FAIL" in robustmed(*gate, code=int(is_worse)).stdout) == is_worse
    Path(file).write_text(robustmed(*as_json, code=int(is_worse)).stdout)
    robustmed(*report)
    assert ("<failure" in Path("gate.xml").read_text()) == is_worse
    assert json.loads(Path(file).read_text())["criteria"][0][:20] in Path("report/report.html").read_text()


def test_ones_own_loss_against_three_baselines_and_an_ensemble(folders):
    Path("margin.py").write_text(blocks("your-method.md", "python")[0])
    Path("study.toml").write_text(blocks("your-method.md", "toml")[0])
    study, compare, report = commands("your-method.md")
    small = {
        "backbone": "test_resnet",
        "pretrained": "false",
        "input_size": 32,
        "epochs": 1,
        "batch_size": 16,
    }
    study[study.index("--data") + 1] = folders
    study += ["--size", 64, *(f"--set={key}={each}" for key, each in small.items())]
    robustmed(*study)
    assert {row["state"] for row in results(*study, "--dry-run")} == {"done"}
    assert {row["model"] for row in results(*compare)} == {
        "baseline",
        "focal",
        "logit-adjustment",
        "ensemble",
    }
    robustmed(*report)
    assert "Learned prior" in Path("paper/tables/clean.tex").read_text()
    seeds = pd.read_csv("study/report/results.csv").groupby("method").seed.nunique()
    assert seeds.to_dict() == {"baseline": 3, "ensemble": 0, "focal": 3, "logit-adjustment": 3, "ours": 3}
    members = [stored(f"study/seed-{seed}/test")["baseline", "shot_noise", 3] for seed in (1, 2, 3)]
    np.testing.assert_allclose(
        stored("study/ensembles/test")["ensemble", "shot_noise", 3], np.mean(members, 0)
    )


def test_a_screen_at_its_threshold_by_subgroup_and_a_gate_on_it(folders):
    names = sorted(path.relative_to(folders).as_posix() for path in folders.glob("*/*.png"))
    table = pd.DataFrame({"image": names, "dx": ["mel" if "severe" in name else "nv" for name in names]})
    table = table.assign(
        sex=["female", "male"] * 120, age=[30, 50, 70] * 80, localization=["back"] * 200 + [""] * 40
    )
    table.to_csv("labels.csv", index=False)
    robustmed("train", *TINY, "--data", "labels.csv", "--images", folders, "--epochs", 6, "--out", "ckpt")
    altered(Path("ckpt"), "candidate", lambda weights: -weights)
    *steps, gate = commands("clinical.md")
    said = "".join(robustmed(*each).output for each in steps)
    assert "age=60 and over" in said
    assert pd.read_csv("report/subgroups.csv").subgroup.nunique() == 7
    assert "FAIL candidate, clean, specificity" in robustmed(*gate, code=1).stdout

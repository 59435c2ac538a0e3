import json
import os
import re
import shutil
import subprocess
import sys
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.special import softmax
from worlds import CLASSES, World

from robustbench_med import InputError
from robustbench_med.cli import main
from robustbench_med.corruptions.extra import require
from robustbench_med.corruptions.reference import modules_for
from robustbench_med.data.dataset import open_dataset
from robustbench_med.data.spec import DataSpec
from robustbench_med.data.synthetic import draw_fundus, draw_with_mask
from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.runs.folder import RunFolder

ROOT = Path(__file__).parents[1]
TINY = ["baseline", "--backbone", "test_resnet", "--size", "64", "--device", "cpu"]
TINY += ["--set", "pretrained=false", "--set", "batch_size=16", "--set", "learning_rate=0.003"]
TINY_HEAD = [*TINY[1:], "--set", "local_backbone=test_resnet", "--set", "fusion_width=32"]
TINY_HEAD += ["--set", "denoiser_width=32", "--set", "head_epochs=6", "--set", "head_learning_rate=0.005"]
# The same, as a study file's tables.
TINY_STUDY = """
[data]
size = 64
[set]
backbone = "test_resnet"
pretrained = false
input_size = 32
epochs = 1
batch_size = 16
local_backbone = "test_resnet"
fusion_width = 16
denoiser_width = 16
head_epochs = 1
cached_views = 1
"""


def lacking(reason):
    """Skip for want of something from outside, except in CI, where every test must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def need_reference():
    """Go on only if both published packages of corruptions load."""
    try:
        require([*modules_for("fog"), *modules_for("dermamnist/pixelate")], "This test")
    except InputError as error:
        lacking(str(error))


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or lacking(f"{names[0]} is not installed")


def robustmed(*args, code=0):
    result = CliRunner().invoke(main, [str(arg) for arg in args])
    assert result.exit_code == code, result.output
    return result


def results(*args):
    def refuse(constant):
        raise AssertionError(f"{constant} is not strict JSON")

    return json.loads(robustmed(*args, "--json").stdout, parse_constant=refuse)


def refusal(*args):
    """The one message of a command that must exit with 2."""
    result = robustmed(*args, code=2)
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    assert f"\n{result.stderr}".count("\nError:") == 1
    return result.stderr[result.stderr.index("Error:") :]


def advice(*args):
    """The message of a refusal, whose last sentence must hold something to type."""
    message = refusal(*args).strip()
    assert re.search(r"--[a-z]|robustmed [a-z]|pip install", re.split(r"\. (?=[A-Z])|\n", message)[-1]), (
        message
    )
    return message


def dataset(location, **options):
    return open_dataset(DataSpec(location=str(location), **{"size": 32, **options}))


def save_image(path, seed, grade=0, side=32):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(draw_fundus(grade, np.random.default_rng(seed), side)).save(path)


def make_class_folders(root, each, grades=(("healthy", 0), ("mild", 2), ("severe", 4)), seed=0):
    for name, grade in grades:
        for index in range(each):
            save_image(Path(root, name, f"{index}.png"), [seed, grade, index], grade, 64)
    return Path(root)


def stored(run):
    """A run's probabilities by model, corruption and severity."""
    cells = RunFolder(Path(run)).cells()
    return {(c.slot.model, c.slot.corruption, c.slot.severity): c.probabilities for c in cells}


def make_run(path, models, conditions=(("clean", 0),), count=600, classes=CLASSES):
    """A run of simulated predictions. `models` maps (name, seed) to a function of (logits, severity)."""
    world = World(np.random.default_rng(0), count, grouped=True)
    parts = []
    for (name, seed), change in models.items():
        for corruption, severity in conditions:
            world.rng = np.random.default_rng([zlib.crc32(f"{seed}{corruption}{severity}".encode())])
            part = pd.DataFrame(change(world.logits(0.95), severity), columns=[f"logit_{c}" for c in classes])
            about = {"model": name, "seed": seed, "corruption": corruption, "severity": severity}
            parts.append(part.assign(label=np.array(classes)[world.labels], group=world.groups, **about))
    pd.concat(parts, ignore_index=True).to_parquet(f"{path}.parquet")
    robustmed("score", f"{path}.parquet", "--out", path)
    return path


def page_data(report):
    """What a report's page draws from."""
    page = Path(report, "report.html").read_text(encoding="utf-8")
    return json.loads(page.partition('id="data">')[2].partition("</script>")[0])


def page_figure(data, method, scope, metric):
    """A method's mean, deviation and any bounds, in a page's data."""
    scopes = [each["key"] for each in data["scopes"]]
    return data["figures"][data["methods"].index(method)][scopes.index(scope)][metric]


def page_difference(data, first, second, scope, metric):
    """A paired difference and its bounds, in a page's data."""
    scopes = [each["key"] for each in data["scopes"]]
    places = data["methods"].index(first), data["methods"].index(second), scopes.index(scope)
    return data["sections"]["differences"]["pairs"][metric][",".join(map(str, places))][:3]


def table_rows(path):
    """A LaTeX table's rows below its head, each as its cells."""
    parts = Path(path).read_text(encoding="ascii").split(r"\midrule")[1:]
    lines = [line for part in parts for line in part.partition(r"\bottomrule")[0].splitlines()]
    return [line.removesuffix(r" \\").split(" & ") for line in lines if " & " in line]


def calibrated(logits, severity):
    return logits


def sharpened(logits, severity):
    return 3 * logits


def altered(checkpoint, path, change, **header):
    """Save a copy of a checkpoint whose head is `change`d."""
    old = Checkpoint.load(checkpoint)
    weights = {name: change(w) if name.startswith("fc.") else w for name, w in old.weights.items()}
    replace(old, weights=weights, header=old.header.model_copy(update=header)).save(Path(path))
    return path


def imported_by(*args):
    """The modules that a command loads in a process of its own."""
    command = [sys.executable, "-X", "importtime", "-m", "robustbench_med", *map(str, args)]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "click" in imported
    return imported


def patients(seed, count=600, noise=1.0, first_id=0):
    """Predictions for a, b and mel, with a sex and an age. They are worse for men, and worse under fog."""
    rng = np.random.default_rng(first_id)
    labels, sex = rng.choice(3, count, p=[0.5, 0.3, 0.2]), rng.choice(["female", "male"], count)
    about = {"id": [f"p{first_id + index}" for index in range(count)], "sex": sex}
    about |= {"age": rng.integers(20, 80, count), "label": np.array(["a", "b", "mel"])[labels]}
    rng, parts = np.random.default_rng([seed, first_id]), []
    for corruption, severity in (("clean", 0), ("fog", 1), ("fog", 3)):
        skill = np.where(sex == "male", 1.0, 2.5)[:, None] - severity**2 / 10
        logits = skill * np.eye(3)[labels] + noise * rng.normal(size=(count, 3))
        part = pd.DataFrame(softmax(logits, axis=1), columns=["prob_a", "prob_b", "prob_mel"])
        parts.append(part.assign(**about, model="net", corruption=corruption, severity=severity))
    return pd.concat(parts, ignore_index=True)


def make_masked(root, count, mask_name="masks/{}.png", save=None):
    """Drawn images in images/, with masks of 0 and 255 for their optic discs, or as `save` writes them."""
    for index in range(count):
        image, mask = draw_with_mask(index % 5, np.random.default_rng(index), 64)
        paths = Path(root, f"images/im{index}.png"), Path(root, mask_name.format(f"im{index}"))
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(paths[0])
        (save(mask) if save else Image.fromarray((mask == 1) * np.uint8(255))).save(paths[1])
    return Path(root)

"""A study whose seeds are heads on one encoder."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import TINY_STUDY, make_class_folders, refusal, results, robustmed, stored

from robustbench_med.models.checkpoint import Checkpoint
from robustbench_med.models.diffusion.dual_stream import DualStreamEncoder
from robustbench_med.training.methods import diffusion

METHODS = TINY_STUDY + "[evaluate]\nsigmas = [0.1]\n[methods.baseline]\n[methods.simplex]\n[methods.diffmic]"
SENTENCE = "Seeds of simplex, diffmic share an encoder, so they vary the heads alone"


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "s.toml").write_text("seeds = [1, 2]\nencoder_seed = 2" + METHODS)
    return ["study", folder / "s.toml", "--data", make_class_folders(folder / "eyes", 20), "--device", "cpu"]


@pytest.fixture(scope="module")
def whole(study):
    robustmed(*study, "--out", out := study[1].with_name("whole"))
    return out


@pytest.mark.slow
def test_all_heads_have_the_encoder_of_that_seed_and_differ(whole):
    heads = {path: Checkpoint.load(path) for path in whole.glob("seed-*/models/[sd]*.safetensors")}
    assert len({each.encoder_digest() for each in heads.values()}) == 1
    assert [path for path, each in heads.items() if not each.header.encoder.taken_from] == [
        whole / "seed-2/models/simplex.safetensors"
    ]
    one, two = (stored(whole / f"seed-{seed}/test") for seed in (1, 2))
    assert len(one) == 6
    assert not any(np.allclose(one[key], two[key]) for key in one)


def test_every_figure_says_that_the_seeds_vary_the_heads_alone(whole):
    assert pd.read_csv(whole / "report/results.csv").notes.str.contains(SENTENCE).all()
    for name in ("report.html", "tables/clean.tex"):
        assert SENTENCE in (whole / "report" / name).read_text(encoding="utf-8")
    assert SENTENCE in " ".join(robustmed("compare", whole).stderr.split())


def test_a_warning_about_a_method_is_not_repeated_for_its_seeds(whole):
    seeds = whole.glob("seed-*/models/simplex.safetensors")
    said = robustmed("evaluate", "--model", *seeds, "--split", "all", "--device", "cpu").stderr
    assert said.count("epoch was chosen on some of these images") == 1


def test_a_seed_by_itself_trains_the_encoder_first_and_gives_the_same(study, whole):
    diffusion._last_encodings.clear()
    robustmed(*study, "--out", "part", "--seeds", 1)
    assert [path.name for path in Path("part/seed-2").glob("**/*.safetensors")] == ["simplex.safetensors"]
    expected = stored(whole / "seed-1/test")
    for key, probabilities in stored("part/seed-1/test").items():
        np.testing.assert_allclose(probabilities, expected.pop(key), atol=1e-6)
    assert not expected


@pytest.mark.slow
def test_more_seeds_cost_the_encoder_no_more_images(study, monkeypatch):
    counts, forward = [], DualStreamEncoder.forward
    monkeypatch.setattr(
        DualStreamEncoder, "forward", lambda *own: counts.append(len(own[1])) or forward(*own)
    )
    totals = []
    for seeds in ("2", "1,2"):
        diffusion._last_encodings.clear()
        robustmed(*study, "--out", f"out-{seeds}", "--seeds", seeds)
        totals.append(sum(counts))
        counts.clear()
    assert totals[0] == totals[1] > 0


@pytest.mark.slow
def test_seeds_with_their_own_encoders_are_not_passed_off_as_sharing(study):
    Path("own.toml").write_text("seeds = [1, 2]" + METHODS)
    said = robustmed("study", "own.toml", *study[2:], "--out", "out").stderr
    assert "share an encoder" not in said
    assert "it has another encoder than simplex" in refusal(*study, "--out", "out")
    states = {
        (row["seed"], row["name"]): row["state"] for row in results(*study, "--out", "out", "--dry-run")
    }
    conflicts = [key for key, state in states.items() if state == "conflict"]
    assert conflicts == [(1, "simplex"), (1, "diffmic"), (1, "all methods")]

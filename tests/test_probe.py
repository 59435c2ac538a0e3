"""Backbones from the hub or a folder: probes on their frozen features, and fine-tuning."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import timm
import torch
from fake_cuda import CUDA, fake_cuda
from helpers import dataset, make_class_folders, make_masked, refusal, results, robustmed
from sklearn.linear_model import LogisticRegression as TheirRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.models._hub import save_for_hf
from trainings import saved

import robustbench_med as rm
from robustbench_med.compute.devices import inference, to_device
from robustbench_med.compute.pixels import as_picture
from robustbench_med.core.errors import InputError
from robustbench_med.formats.architecture import Preprocessing
from robustbench_med.models.classifier import Batch
from robustbench_med.models.foundation import files
from robustbench_med.models.foundation.feature_cache import FeatureCache
from robustbench_med.studies.definition import Overrides, load_study
from robustbench_med.training import hub_backbone
from robustbench_med.training.logistic_regression import LogisticRegression

IMAGES = 150
FIT = ["train", "baseline", "--size", 32, "--backbone", "encoder"]
PROBE = [*FIT, "--set", "freeze=true"]


def save_encoder(folder, seed=0, **preprocessing):
    torch.manual_seed(seed)
    own = {"input_size": (3, 24, 24), "crop_pct": 0.8, "interpolation": "bicubic", "mean": (0.2, 0.3, 0.4)}
    network = timm.create_model("test_resnet", pretrained_cfg_overlay=own | preprocessing)
    save_for_hf(network, str(folder), safe_serialization=True)


@pytest.fixture(scope="module")
def eyes(tmp_path_factory):
    return make_class_folders(tmp_path_factory.mktemp("eyes"), IMAGES // 3)


@pytest.fixture(autouse=True)
def _encoder_and_empty_cache(_own_folder, monkeypatch, tmp_path):
    monkeypatch.setenv("ROBUSTMED_CACHE", str(tmp_path / "cache"))
    save_encoder("encoder")


@pytest.fixture
def encoded(monkeypatch):
    """A function that gives how many images the encoder has got since it was last asked."""
    counts, forward = [], timm.models.ResNet.forward

    def counting(network, inputs):
        if inputs.any():  # a network is tried on zeros when it is built
            counts.append(len(inputs))
        return forward(network, inputs)

    def since():
        total = sum(counts)
        counts.clear()
        return total

    monkeypatch.setattr(timm.models.ResNet, "forward", counting)
    return since


def probabilities(run):
    return rm.load_run(run).predictions().set_index("id").filter(like="prob_")


@pytest.mark.parametrize(("classes", "weighted"), [(2, False), (4, False), (4, True)])
@pytest.mark.parametrize("inverse_penalty", [0.01, 10.0])
def test_the_regression_is_scikit_learns(classes, weighted, inverse_penalty):
    rng = np.random.default_rng(0)
    features = StandardScaler().fit_transform(rng.normal(size=(150, 20)) @ rng.normal(size=(20, 20)))
    labels = (features[:, :classes] + rng.normal(size=(150, classes)) + np.arange(classes) / 2).argmax(1)
    weights = rng.uniform(0.2, 3, 150) if weighted else None
    fit = LogisticRegression(features, labels, classes, weights).fit(inverse_penalty)
    theirs = TheirRegression(C=inverse_penalty, tol=1e-10, solver="newton-cholesky").fit(
        features, labels, weights
    )
    ours = torch.tensor(features @ fit.weight.T + fit.bias).softmax(1)
    np.testing.assert_allclose(ours, theirs.predict_proba(features), atol=1e-4)


def test_each_finding_is_scikit_learns_regression_on_its_known_labels():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(120, 8))
    labels = (features[:, :3] + rng.normal(size=(120, 3)) > 0.5).astype(np.int64)
    labels[rng.random(labels.shape) < 0.3] = -1
    fit = LogisticRegression(features, labels, 3).fit(0.5)
    for finding, marks in enumerate(labels.T):
        theirs = TheirRegression(C=0.5, tol=1e-10).fit(features[marks >= 0], marks[marks >= 0])
        np.testing.assert_allclose(fit.weight[finding], theirs.coef_[0], atol=1e-4)
        assert fit.bias[finding] == pytest.approx(theirs.intercept_[0], abs=1e-4)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_a_probe_is_scikit_learns_on_the_encoders_features(eyes, class_weight):
    shutil.copytree(eyes, "eyes")
    for index in range(10):
        Path(f"eyes/mild/{index}.png").unlink()
    weighting = ["--set", "class_weights=true"] if class_weight else []
    robustmed(*PROBE, *weighting, "--data", "eyes", "--out", "probe")
    robustmed("evaluate", "--model", "probe", "--out", "run")
    data, header = dataset("eyes"), saved("probe").header
    encoder = timm.create_model("local-dir:encoder", pretrained=True, num_classes=0).eval()
    with torch.no_grad():
        inputs = rm.load_model("probe").inputs(torch.tensor(data.images(np.arange(len(data.ids)))))
        features = encoder(inputs).double().numpy()
    train, val, test = (data.rows(split) for split in ("train", "val", "test"))

    def theirs(inverse_penalty, rows):
        regression = TheirRegression(
            C=inverse_penalty, tol=1e-10, solver="newton-cholesky", class_weight=class_weight
        )
        fitted = make_pipeline(StandardScaler(), regression).fit(features[train], data.labels[train])
        return fitted.predict_proba(features[rows])

    ours = probabilities("run").loc[[data.ids[row] for row in test]]
    np.testing.assert_allclose(ours, theirs(header.inverse_penalty, test), atol=1e-3)
    stronger, chosen, weaker = (
        log_loss(data.labels[val], theirs(header.inverse_penalty * 10**step, val)) for step in (-0.5, 0, 0.5)
    )
    assert chosen < stronger
    assert chosen < weaker or header.inverse_penalty == 1000
    assert header.history[0].validation["nll"] == pytest.approx(chosen, abs=1e-3)


def test_the_inputs_are_those_of_timms_own_transform(eyes):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    images = dataset(eyes).images(np.arange(4))
    network = timm.create_model("local-dir:encoder")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    theirs = torch.stack([transform(as_picture(image)) for image in images])
    one_grey_level = 1 / 255 / min(network.pretrained_cfg["std"])
    np.testing.assert_allclose(
        rm.load_model("probe").inputs(torch.tensor(images)), theirs, atol=1.01 * one_grey_level
    )


def test_each_image_is_encoded_once_under_each_condition(eyes, encoded):
    tested = len(dataset(eyes).rows("test"))
    robustmed(*PROBE, "--data", eyes, "--out", "first")
    assert encoded() == IMAGES - tested
    robustmed(*PROBE, "--data", eyes, "--seed", 1, "--set", "class_weights=true", "--out", "second")
    assert encoded() == 0

    sweep = ["--corruption", "gaussian_noise", "--severity", "2"]
    robustmed("evaluate", "--model", "first", "second", *sweep, "--out", "both")
    assert encoded() == 2 * tested
    robustmed("evaluate", "--model", "second", *sweep, "--batch-size", 5, "--out", "again")
    assert encoded() == 0
    both, again = (rm.load_run(run).predictions().query("model == 'second'") for run in ("both", "again"))
    np.testing.assert_allclose(again.filter(like="prob_"), both.filter(like="prob_"), atol=1e-5)
    robustmed(*PROBE, "--data", eyes, "--split-seed", 7, "--out", "other-split")
    assert encoded() == 0

    robustmed("evaluate", "--model", "first", *sweep, "--seed", 1)  # other noise
    assert encoded() == tested
    robustmed("evaluate", "--model", "first", "--precision", "bf16")
    assert encoded() == tested
    robustmed(*PROBE, "--data", eyes, "--input-size", 16, "--out", "smaller")
    assert encoded() == IMAGES - tested
    save_encoder("encoder", seed=1)
    robustmed(*PROBE, "--data", eyes, "--out", "other-encoder")
    assert encoded() == IMAGES - tested


@pytest.mark.slow
def test_all_the_folds_of_a_study_encode_each_image_once(eyes, encoded):
    Path("study.toml").write_text(
        'seeds = [1]\nfolds = 3\n[data]\nsize = 32\n[set]\nbackbone = "./encoder"\nfreeze = true\n'
        "[methods.baseline]\nvary.train_fraction = [0.5, 1.0]\n"
    )
    robustmed("study", "study.toml", "--data", eyes, "--out", "study")
    assert len(list(Path("study").glob("seed-1/fold-*/models/*.safetensors"))) == 6
    assert encoded() == IMAGES


@pytest.mark.slow
@pytest.mark.parametrize("adapt", ["batch-norm", "tent"])
def test_an_adapted_encoder_neither_reads_nor_fills_the_cache(eyes, adapt):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    adapted = [results("evaluate", "--model", "probe", "--adapt", adapt, "--out", "before")[0]["nll"]]
    robustmed("evaluate", "--model", "probe", "--out", "run")
    adapted.append(results("evaluate", "--model", "probe", "--adapt", adapt, "--out", "after")[0]["nll"])
    data = dataset(eyes)
    uncached = rm.load_model("probe").predict(torch.tensor(data.images(data.rows("test"))))
    ours = probabilities("run").loc[[data.ids[row] for row in data.rows("test")]]
    np.testing.assert_allclose(ours, uncached, atol=1e-3)
    assert adapted[0] == adapted[1] != results("score", "run")[0]["nll"]


def test_a_damaged_feature_is_computed_again():
    cache, images = FeatureCache("encoder"), np.arange(8, dtype=np.uint8).reshape(2, 1, 2, 2)
    cache.features(images, lambda places: np.ones((len(places), 3), np.float32))
    with closing(sqlite3.connect(cache.path)) as database, database:
        database.execute("UPDATE features SET features = zeroblob(12) WHERE rowid = 1")
    again = cache.features(images, lambda places: np.full((len(places), 3), 2, np.float32))
    assert again[:, 0].tolist() == [2, 1]
    cache.path.write_bytes(b"no database" * 100)
    with pytest.raises(InputError, match="Remove that file"):
        cache.features(images, None)


def test_the_checkpoint_holds_the_head_and_refuses_another_encoder(eyes):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    assert sorted(saved("probe").weights) == [
        "head.bias",
        "head.feature_mean",
        "head.feature_std",
        "head.weight",
    ]
    (before,) = results("evaluate", "--model", "probe", "--out", "run")
    assert str(Path.cwd()).encode() not in Path("probe").read_bytes() + Path("run/manifest.json").read_bytes()
    Path("encoder").rename("moved")
    assert "Say where that encoder is now" in refusal("evaluate", "--model", "probe")
    again = robustmed("evaluate", "--model", "probe", "--arch", "moved", "--out", "run", "--json")
    assert "1 reused" in again.stderr
    assert json.loads(again.stdout)[0]["nll"] == before["nll"]
    for changed in ({"seed": 1}, {"mean": (0.5, 0.5, 0.5)}):
        save_encoder("encoder", **changed)
        assert "is not the encoder that the probe was fitted on" in refusal("evaluate", "--model", "probe")
    assert "is not this training's" in refusal(*PROBE, "--data", eyes, "--out", "probe")


@pytest.mark.slow
def test_a_loaded_probe_is_evaluated_as_its_file_unless_its_encoder_is_edited(eyes):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    model = rm.load_model("probe")
    pd.testing.assert_frame_equal(rm.evaluate(model), rm.evaluate("probe"))
    next(model.network.backbone.parameters()).data.add_(1)
    with pytest.raises(InputError, match="frozen encoder was changed"):
        rm.evaluate(model)


@pytest.mark.slow
def test_a_study_finds_a_folder_beside_it_and_says_that_the_seeds_are_one_model(eyes, encoded):
    Path("studies").mkdir()
    Path("studies/study.toml").write_text(
        'seeds = [1, 2]\n[data]\nsize = 32\n[set]\nbackbone = "../encoder"\nepochs = 1\n'
        '[methods.baseline]\n[methods.probe]\nrecipe = "baseline"\nset.freeze = true\n'
    )
    robustmed("study", "studies/study.toml", "--data", eyes, "--out", "study")
    encoded()
    said = robustmed("report", "study", "--out", "report").stderr
    for text in (said, Path("report/tables/clean.tex").read_text()):
        assert "Nothing in probe depends on the seed" in text
    seeds = sorted(Path("study").glob("seed-*/models/probe.safetensors"))
    assert "the seeds are one model" in robustmed("evaluate", "--model", *seeds).stderr
    assert encoded() == 0
    assert results("explain", "--model", seeds[0], "--show", 1, "--out", "maps")[0]["n"] == 1
    assert results("profile", "--model", seeds[0], "--rounds", 1, "--batch-size", 2)[0]["gflops"] > 1e-4


@pytest.mark.slow
def test_a_robust_probe_learns_from_corrupted_images_and_is_calibrated(eyes, encoded):
    robust = ["--set", "robust=gaussian_noise", "--set", "robust_severities=5", "--data", eyes]
    robustmed(*PROBE, "--data", eyes, "--out", "plain")
    encoded()
    robustmed(*PROBE, *robust, "--out", "robust")
    training, validation = (len(dataset(eyes).rows(split)) for split in ("train", "val"))
    assert 0.3 * training < encoded() - validation < 0.7 * training
    robustmed(*PROBE, *robust, "--seed", 1, "--out", "second")
    assert encoded() == 0
    header = saved("robust").header
    assert (header.calibration.method, header.augmented_with) == ("temperature", ("gaussian_noise",))
    table = rm.evaluate(["plain", "robust"], corruption="gaussian_noise", severity=5)
    under_noise = table[table.corruption != "clean"].set_index("model").nll
    assert under_noise["robust"] < under_noise["plain"]


@pytest.mark.slow
def test_a_probe_learns_findings(eyes):
    paths = sorted(eyes.glob("*/*.png"))
    findings = {"healthy": "none", "mild": "Lesion", "severe": "Lesion|Severe"}
    table = pd.DataFrame({"image": paths, "label": [findings[path.parent.name] for path in paths]})
    table.to_csv("findings.csv", index=False)
    robustmed(*PROBE, "--data", "findings.csv", "--out", "probe")
    (row,) = results("evaluate", "--model", "probe", "--split", "val")
    header = saved("probe").header
    assert header.task == "multi-label"
    assert row["nll"] == pytest.approx(header.history[0].validation["nll"], abs=1e-3)
    assert row["auroc_Severe"] > 0.7


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ([*PROBE, "--epochs", 3], "epochs does nothing without a backbone that is trained"),
        ([*PROBE, "--set", "learning_rate=0.1"], "learning_rate does nothing"),
        ([*PROBE, "--set", "step=own.py:step"], "step does nothing"),
        ([*PROBE, "--set", "flips=both"], "flips does nothing"),
        ([*PROBE, "--set", "pretrained=false"], "needs a pretrained backbone"),
        (["train", "focal", *PROBE[2:]], "loss does nothing"),
        (["train", "bgdb", *PROBE[2:]], "only with the method baseline"),
        (["train", "simplex", *FIT[2:]], "takes timm's names"),
        ([*FIT[:-1], "./nothing"], "Found no config.json"),
    ],
)
def test_what_cannot_apply_is_refused(eyes, command, message):
    assert message in refusal(*command, "--data", eyes, "--out", "model")


def test_a_probe_refuses_mc_dropout(eyes):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    assert "is a probe" in refusal("evaluate", "--model", "probe", "--mc-dropout", 3)


@pytest.mark.parametrize(
    "config",
    [{"patch_size": 14}, {"vision_config": {"patch_size": 14}}, {"architecture": "vit_small_patch14_dinov2"}],
)
def test_an_input_size_that_cuts_a_patch_is_refused_unless_it_is_the_models_own(eyes, config, monkeypatch):
    own = Preprocessing(input_size=384, mean=(0.5,), std=(0.5,))
    monkeypatch.setattr(hub_backbone, "own_preprocessing", lambda files: own)
    Path("encoder/config.json").write_text(json.dumps(config))
    message = refusal(*PROBE, "--data", eyes, "--input-size", 64, "--out", "probe")
    assert "last 8 rows and columns" in message
    assert "such as 70" in message
    for size in (70, 384):
        hub_backbone.check_whole_patches(files.ModelFiles.at("encoder"), size)


def test_loading_a_study_asks_the_hub_nothing_and_tells_folders_of_one_name_apart(monkeypatch):
    monkeypatch.setattr(files, "_downloaded", lambda *file: pytest.fail(f"It asked for {file}."))
    save_encoder("other/encoder", seed=1)
    Path("study.toml").write_text(
        "[methods.baseline]\nvary.freeze = [true, false]\n"
        'vary.backbone = ["hf-hub:lab/dino", "resnet18", "./encoder", "other/encoder"]'
    )
    assert len(load_study(Path("study.toml"), Overrides("anywhere")).entries) == 8


@pytest.mark.slow
def test_folds_that_were_fine_tuned_from_other_weights_are_not_pooled(eyes):
    for run, fold, weights in (("first", "1/2", 0), ("second", "2/2", 0), ("edited", "2/2", 1)):
        save_encoder("encoder", seed=weights)
        robustmed(*FIT, "--data", eyes, "--epochs", 1, "--fold", fold, "--out", "tuned", "--overwrite")
        robustmed("evaluate", "--model", "tuned", "--out", run)
    assert results("score", "first", "second")[0]["n"] == IMAGES
    assert "fold" in refusal("score", "first", "edited")


@pytest.mark.slow
def test_edited_settings_are_another_training_even_without_the_pretrained_weights(eyes):
    command = [*FIT, "--data", eyes, "--epochs", 1, "--set", "pretrained=false", "--out", "model"]
    robustmed(*command)
    save_encoder("encoder", seed=1)
    assert "already trained" in robustmed(*command).stderr
    save_encoder("encoder", mean=(0.5, 0.5, 0.5))
    assert "is not this training's" in refusal(*command)


def test_masks_are_refused():
    masked = ["--data", make_masked("masked", 12), "--task", "segmentation"]
    assert "one prediction for each image" in refusal(*PROBE, *masked, "--out", "model")


def test_a_name_on_the_hub_is_read_at_one_commit_and_timms_own_name_leads_there(eyes, monkeypatch):
    asked = []

    def download(repository, name, revision):
        asked.append((repository, name, revision))
        return str(Path("encoder", name).resolve(strict=True))

    monkeypatch.setattr(files, "hf_hub_download", download)
    monkeypatch.setattr(files, "_downloaded", files._downloaded.__wrapped__)
    robustmed(*FIT[:-1], "test_resnet", "--set", "freeze=true", "--data", eyes, "--out", "probe")
    repository = "timm/test_resnet.r160_in1k"
    assert set(asked) == {(repository, "config.json", None), (repository, "model.safetensors", "encoder")}
    assert saved("probe").header.architecture.source == f"hf-hub:{repository}"


@pytest.mark.slow
def test_fine_tuning_starts_from_the_weights_and_then_needs_them_no_more(eyes):
    robustmed(*FIT, "--data", eyes, "--epochs", 1, "--out", "tuned")
    start, tuned = safetensors.torch.load_file("encoder/model.safetensors"), saved("tuned")
    assert 0 < (tuned.weights["backbone.conv1.0.weight"] - start["conv1.0.weight"]).abs().max() < 1e-4
    shutil.rmtree("encoder")
    (row,) = results("evaluate", "--model", "tuned", "--split", "val")
    assert row["nll"] == pytest.approx(tuned.header.history[0].validation["nll"], abs=1e-5)


def test_on_a_gpu_a_probe_waits_for_a_pool_and_not_for_each_batch(eyes):
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    probe = rm.load_model("probe")

    def pool(batches):
        shutil.rmtree("cache")
        images = [to_device(np.zeros((2, 3, 32, 32), np.uint8), CUDA) for _ in range(batches)]
        with inference(CUDA, "fp32"):
            output = probe.finish([probe.start(Batch(part)) for part in images], Batch(torch.empty(0)))
        assert (output.probabilities.device, len(output.probabilities)) == (CUDA, 2 * batches)

    with fake_cuda() as gpu:
        probe.to(CUDA)
        assert [gpu.count(lambda batches=batches: pool(batches))[1] for batches in (1, 3)] == [2, 2]


SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def vit(library):
    config = library.ViTConfig(image_size=24, patch_size=8, initializer_range=0.5, **SIZES)
    model = library.ViTForImageClassification(config)
    return model, library.ViTImageProcessor(size=24), lambda inputs: model.vit(inputs).last_hidden_state[:, 0]


def resnet(library):
    config = library.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    model = library.ResNetForImageClassification(config)
    processor = library.ConvNextImageProcessor(size={"shortest_edge": 24}, crop_pct=0.8, resample=3)
    return model, processor, lambda inputs: model.resnet(inputs).pooler_output.flatten(1)


def clip(library):
    vision, text = {"image_size": 24, "patch_size": 8, **SIZES}, {"vocab_size": 10, **SIZES}
    model = library.CLIPModel(library.CLIPConfig(vision_config=vision, text_config=text))
    processor = library.CLIPImageProcessor(size={"shortest_edge": 29}, crop_size=24)
    return model, processor, lambda inputs: model.vision_model(inputs).pooler_output


@pytest.mark.slow
@pytest.mark.parametrize("build", [vit, resnet, clip])
def test_a_transformers_model_gives_its_own_features_and_can_be_fine_tuned(eyes, build):
    import transformers

    shutil.rmtree("encoder")
    model, processor, features_of = build(transformers)
    model.eval().save_pretrained("encoder")
    processor.save_pretrained("encoder")
    robustmed(*PROBE, "--data", eyes, "--out", "probe")
    images = torch.tensor(dataset(eyes).images(np.arange(4)))
    with torch.no_grad():
        theirs = features_of(processor(images=list(images), return_tensors="pt")["pixel_values"])
    np.testing.assert_allclose(rm.load_model("probe").features([images]), theirs, atol=1e-4)

    robustmed(*FIT, "--data", eyes, "--epochs", 1, "--out", "tuned")
    shutil.rmtree("encoder")
    (row,) = results("evaluate", "--model", "tuned", "--split", "val")
    assert row["nll"] == pytest.approx(saved("tuned").header.history[0].validation["nll"], abs=1e-5)


@pytest.mark.slow
def test_a_processor_with_further_steps_is_refused(eyes):
    import transformers

    shutil.rmtree("encoder")
    vit(transformers)[0].save_pretrained("encoder")
    to_bgr = transformers.MobileViTImageProcessor(
        size={"shortest_edge": 24}, crop_size=24, do_normalize=False
    )
    to_bgr.save_pretrained("encoder")
    assert "does more than resize, crop and normalise" in refusal(*PROBE, "--data", eyes, "--out", "probe")

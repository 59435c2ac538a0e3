import hashlib
from pathlib import Path

import numpy as np
import pytest
from helpers import results, robustmed
from torch import nn

from robustbench_med import RobustmedWarning, evaluate, load_run, score
from robustbench_med.analysis import summaries
from robustbench_med.analysis.results import Basis, CellResult, ModelResults, Results
from robustbench_med.analysis.rows import summary_rows
from robustbench_med.core.conditions import Condition
from robustbench_med.core.names import medmnist_c_lists
from robustbench_med.data.layouts import medmnist_catalog
from robustbench_med.tasks import DEFAULT_TASK

METRICS = DEFAULT_TASK.metrics([])


def rows(model, clean, **errors):
    cells = [("clean", 0, clean)] + [(n, s, e) for n, each in errors.items() for s, e in enumerate(each, 1)]
    return [(model, Condition(n, s), dict.fromkeys(METRICS, 1 - error)) for n, s, error in cells]


def cell_result(values):
    """A cell whose accuracy is known within 0.02."""
    accuracy = values["accuracy"]
    return CellResult(values=values, intervals={"accuracy": (accuracy - 0.02, accuracy + 0.02)})


def summarise(cells, against=None, official=""):
    """The summary of (model, condition, values) cells."""
    models = [
        ModelResults(
            method=name,
            name=name,
            seed=None,
            cells={c: cell_result(v) for m, c, v in cells if m == name},
        )
        for name in dict.fromkeys(name for name, _, _ in cells)
    ]
    found = Results(
        basis=Basis(n=1, classes=(), ordinal=False, bins=15, official=official),
        metrics=METRICS,
        headlines=DEFAULT_TASK.headlines(False),
        conditions=tuple(dict.fromkeys(condition for _, condition, _ in cells)),
        models=models,
    )
    return summary_rows(found, summaries.summarise(found, against))


def by_name(summary, model):
    return {row["corruption"]: row for row in summary if row["model"] == model}


OURS = rows("ours", 0.1, fog=[0.2, 0.4], snow=[0.5], gaussian_sweep=[0.9])


def test_means_weigh_corruptions_alike_and_leave_out_the_sweep():
    summary = by_name(summarise(OURS), "ours")
    assert {name: row["accuracy"] for name, row in summary.items()} == pytest.approx(
        {"fog": 0.7, "snow": 0.5, "gaussian_sweep": 0.1, "mean": 0.6}
    )


def test_mce_is_relative_to_the_named_model():
    summary = summarise(OURS + rows("base", 0.2, fog=[0.5, 0.7, 0.9], snow=[0.4]), "base")
    assert by_name(summary, "ours")["mean"]["corruption_error"] == pytest.approx((0.6 / 1.2 + 0.5 / 0.4) / 2)
    assert by_name(summary, "ours")["mean"]["relative_corruption_error"] == pytest.approx(
        (0.2 / 0.4 + 0.4 / 0.2) / 2
    )
    assert by_name(summary, "base")["mean"]["corruption_error"] == pytest.approx(1)


def test_relative_mce_is_undefined_where_its_denominator_may_be_noise():
    summary = by_name(summarise(OURS + rows("base", 0.2, fog=[0.21, 0.21], snow=[0.4]), "base"), "ours")
    assert summary["snow"]["relative_corruption_error"] == pytest.approx(0.4 / 0.2)
    assert summary["fog"]["relative_corruption_error"] is None
    assert summary["mean"]["relative_corruption_error"] is None


def test_each_mean_is_named_for_what_it_covers():
    listed = {"dermamnist/pixelate": [0.2], "dermamnist/zoom_blur": [0.3], "dermamnist/characters": [0.4]}
    summary = by_name(summarise(rows("ours", 0.1, fog=[0.7], **listed)), "ours")
    means = {name: row["accuracy"] for name, row in summary.items() if name.endswith("mean")}
    assert means == pytest.approx({"mean": 0.6, "imagenet-c/mean": 0.3, "dermamnist/mean": 0.7})


def test_a_missing_normaliser_loses_that_figure_alone():
    summary = by_name(summarise(OURS + rows("base", 0.6, fog=[0.5, 0.7]), "base"), "ours")
    assert summary["fog"]["corruption_error"] == pytest.approx(0.5)
    assert summary["fog"]["relative_corruption_error"] is None  # base loses nothing under fog
    assert summary["snow"]["corruption_error"] is None
    assert (summary["mean"]["conditions"], summary["mean"]["corruption_error"]) == (
        ["fog 1", "fog 2"],
        pytest.approx(0.5),
    )
    with pytest.warns(RobustmedWarning, match="no model 'alexnet'"):
        assert by_name(summarise(OURS, "alexnet"), "ours")["mean"]["accuracy"] == pytest.approx(0.6)


def test_be_agrees_with_medmnist_cs_own_evaluator(reference):
    from medmnistc.eval import Evaluator

    rng, names = np.random.default_rng(0), medmnist_c_lists()["retinamnist"]
    labels, ours = rng.integers(5, size=200), []
    theirs = Evaluator(
        "retinamnist", labels[:, None], [n.split("/")[1] for n in names], ".", "", "multi-class"
    )
    for name in ["clean", *names]:
        outputs = rng.dirichlet(np.ones(5), (1 if name == "clean" else 5, 200))
        ours += [("m", Condition(name, s), score(p, labels)) for s, p in enumerate(outputs, name != "clean")]
        if name == "clean":
            theirs.evaluate_clean(outputs[0])
        else:
            theirs.evaluate(outputs.reshape(-1, 5), name.split("/")[1])
    theirs.dump_summary()
    mean = summarise(ours, official="retinamnist")[-1]
    assert (mean["be"], mean["rbe"]) == pytest.approx(
        [theirs.output_log["metrics"][k] for k in ("be", "rbe")]
    )
    assert summarise(ours)[-1]["be"] is None
    partial = summarise(ours[:-5], official="retinamnist")
    assert (partial[0]["be"] is None, partial[-1]["be"] is None) == (False, True)


def test_a_tiny_published_denominator_is_flagged():
    flagged = set()
    for dataset, names in medmnist_c_lists().items():
        summary = summarise(rows("m", 0.1, **dict.fromkeys(names, (0.2,) * 5)), official=dataset)
        flagged |= {row["corruption"] for row in summary[:-1] if row["rbe_unstable"]}
    assert "breastmnist/contrast_down" in flagged
    assert "breastmnist/pixelate" not in flagged


@pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
def test_be_needs_the_whole_official_test_set_at_224(monkeypatch):
    images = np.random.default_rng(0).integers(256, size=(4, 224, 224), dtype=np.uint8)
    np.savez("breastmnist_224.npz", test_images=images, test_labels=np.arange(4) % 2)
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2))

    def has_be(run, **options):
        evaluate(module, "breastmnist_224.npz", corruption="breastmnist/pixelate", out=run, **options)
        return results("summary", run)[0]["be"] is not None

    assert not has_be("look-alike")
    md5 = hashlib.md5(Path("breastmnist_224.npz").read_bytes()).hexdigest()
    monkeypatch.setattr(medmnist_catalog, "checksums", lambda: {"breastmnist_224": md5})
    assert [has_be("whole"), has_be("few", limit=3), has_be("small", size=64)] == [True, False, False]
    assert "rBE" in robustmed("summary", "whole").stdout
    positive = load_run("whole").predictions().label[0]
    assert results("summary", "whole", "--positive", positive)[0]["be"] is None

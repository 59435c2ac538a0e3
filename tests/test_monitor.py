"""`monitor`: new cases without labels, against a reference run."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import (
    advice,
    bright_or_dark,
    brightness_model,
    imported_by,
    make_masked,
    patients,
    refusal,
    results,
    robustmed,
)
from monitor import false_alarms, flag_rate_coverage
from PIL import Image
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest, ks_2samp

import robustbench_med as rm
from robustbench_med.monitoring.estimates import ConfidenceCut, aligned_threshold
from robustbench_med.stats.two_samples import Side, permutation_test

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")


def screening(path, count=400, shift=0.0, seed=0, skill=2.0, labelled=False, **columns):
    """Write a file of risks of melanoma, whose log-odds are `shift` too high, and give its table."""
    rng = np.random.default_rng(seed)
    ill = rng.random(count) < 0.3
    risks = expit(skill * (2 * ill - 1) + shift + 1.5 * rng.normal(size=count))
    table = pd.DataFrame({"id": [f"s{seed}i{row}" for row in range(count)], "prob_mel": risks, **columns})
    table = table.assign(prob_nv=1 - risks, **({"label": np.where(ill, "mel", "nv")} if labelled else {}))
    table.to_csv(path, index=False)
    return table


def reference_run(*options, **keywords):
    table = screening("reference.csv", seed=100, labelled=True, **keywords)
    robustmed("score", "reference.csv", "--out", "run", *options)
    return table


def alarm(*args):
    return json.loads(robustmed("monitor", *args, "--json", code=1).stdout)


def test_a_shift_moves_the_flag_rate_and_the_aligned_threshold_restores_it():
    old = reference_run("--positive", "mel", "--threshold", 0.3).prob_mel
    new = screening("new.csv", shift=1.5).prob_mel
    found = alarm("new.csv", "--reference", "run")
    assert (found["shifted"], found["threshold"]) == (True, 0.3)
    assert found["p"] < 0.001
    assert found["distance"] == pytest.approx(ks_2samp(new, old).statistic)
    assert (found["flag_rate"], found["flag_rate_reference"]) == ((new >= 0.3).mean(), (old >= 0.3).mean())
    exact = binomtest(int((new >= 0.3).sum()), len(new)).proportion_ci()
    assert (found["flag_rate_low"], found["flag_rate_high"]) == pytest.approx(tuple(exact))
    assert 0 < found["flag_rate_change_low"] < found["flag_rate_change"] < found["flag_rate_change_high"]
    assert (new >= found["aligned_threshold"] - 1e-12).mean() == found["flag_rate_reference"]
    assert found["estimated_accuracy"] is found["estimate_error"] is None  # no corrupted cells
    printed = robustmed("monitor", "new.csv", "--reference", "run", code=1).stdout
    assert "change of prevalence looks the same as a change of scanner" in printed
    assert printed.splitlines()[-1].startswith("SHIFTED")
    in_python = rm.monitor("new.csv", "run")
    assert in_python.model_dump(mode="json") == found
    assert in_python.shifted is in_python["shifted"] is True


def test_the_alarm_needs_significance_and_size_and_few_cases_are_not_called_unshifted():
    reference_run(count=5000)

    def verdict(*options, code=0, **keywords):
        screening("new.csv", **keywords)
        printed = robustmed("monitor", "new.csv", "--reference", "run", "--json", *options, code=code).stdout
        return json.loads(printed)["verdict"]

    assert verdict(count=5000) == "no shift found"
    assert verdict("--tolerance", 0.2, count=5000, shift=0.6) == "shifted within the tolerance"
    assert verdict(count=5000, shift=0.6, code=1) == "shifted"
    assert verdict(count=30, shift=0.6) == "too few cases to tell"
    printed = robustmed("monitor", "new.csv", "--reference", "run").stdout
    assert "TOO FEW CASES" in printed
    assert "no shift" not in printed.lower()
    screening("new.csv", count=36, patient=np.arange(36) // 4)
    assert "too few cases to tell" in refusal("monitor", "new.csv", "--reference", "run")
    assert "share from 0" in refusal("monitor", "new.csv", "--reference", "run", "--tolerance", 5)


def test_every_form_of_a_file_gives_the_same_and_no_class_goes_by_position():
    reference_run("--positive", "mel")
    new = screening("new.csv", count=200)
    expected, risks = rm.monitor("new.csv", "run"), new.prob_mel
    for columns, keywords in (
        ({"prob_NV": new.prob_nv, "prob_Mel": risks}, {}),
        ({"prob_nv": new.prob_nv}, {}),
        ({"logit_mel": logit(risks), "label": ["", "pending"] * 100}, {}),
        ({"p_nv": new.prob_nv, "p_mel": risks}, {"score_column": "p_nv,p_mel"}),
        ({"risk": risks, "name": new.id}, {"score_column": "mel=risk", "id_column": "name"}),
    ):
        pd.DataFrame(columns).to_parquet("form.parquet")
        found = rm.monitor("form.parquet", "run", **keywords)
        assert (found.flag_rate, found.distance) == pytest.approx((expected.flag_rate, expected.distance))
    for columns in ({"prob_0": risks, "prob_1": new.prob_nv}, {"prob": risks}):
        pd.DataFrame(columns).assign(id=new.id).to_csv("numbered.csv", index=False)
        assert "Class mismatch" in advice("monitor", "numbered.csv", "--reference", "run")
    assert "--tta is for images" in advice("monitor", "new.csv", "--reference", "run", "--tta", "flips")


def test_rounding_a_sure_models_probabilities_is_no_shift():
    old = reference_run(skill=9, count=1000)
    new = screening("new.csv", skill=9, count=1000).round(3)
    new.to_csv("new.csv", index=False)
    assert ks_2samp(old.prob_mel, new.prob_mel).statistic > 0.4
    assert results("monitor", "new.csv", "--reference", "run")["distance"] < 0.05


def test_the_stored_pooling_calibration_and_band_apply_to_the_new_cases():
    lesions = {"lesion_id": np.arange(400) // 2}
    screening("val.csv", seed=7, labelled=True, **lesions)
    decision = ["--per", "lesion:max", "--calibrate", "temperature", "--positive", "mel"]
    decision += ["--at-sensitivity", 0.9, "--abstain", "0.6,0.8", "--fit-on", "val.csv"]
    reference_run(*decision, **lesions)
    screening("new.csv", shift=2, **lesions)
    screening("labelled.csv", shift=2, labelled=True, **lesions)
    (scored,) = results("score", "labelled.csv", *decision)
    shown = rm.load_run("labelled.csv").predictions(
        per="lesion:max", calibrate="temperature", positive="mel", abstain=(0.6, 0.8), fit_on="val.csv"
    )
    stored, given = (
        alarm("new.csv", "--reference", "run"),
        alarm("new.csv", "--reference", "reference.csv", *decision),
    )
    for found in (stored, given):
        assert (found["n"], found["per"], found["answered"]) == (200, "lesion", scored["answered"])
        assert found["threshold"] == pytest.approx(scored["threshold"])
        assert found["flag_rate"] == (shown.prob_mel[shown.answered] >= scored["threshold"]).mean()
    screening("bare.csv")
    assert "does not say which lesion" in refusal("monitor", "bare.csv", "--reference", "run")


def test_a_site_is_held_against_its_own_cases_and_a_new_month_against_all():
    sites = np.resize(["north", "south"], 1200)
    reference_run(
        "--keep", "site", "--positive", "mel", count=1200, shift=2.0 * (sites == "south"), site=sites
    )
    months = np.repeat(["May", "June", "July"], [597, 598, 5])
    screening("new.csv", 1200, shift=2.0 * (sites == "south"), site=np.char.upper(sites), month=months)
    found = results("monitor", "new.csv", "--reference", "run", "--by", "site", "--by", "month")
    parts = {part["subgroup"].lower(): part for part in found["subgroups"]}
    assert [part["n_reference"] for part in parts.values()] == [600, 600, 1200, 1200, 1200]
    assert parts["site=south"]["flag_rate_reference"] > parts["site=north"]["flag_rate_reference"] + 0.1
    assert (parts["month=july"]["shifted"], parts["month=july"]["verdict"]) == (None, "too few cases to tell")
    assert any("reference has no month" in caveat for caveat in found["caveats"])

    table = screening("new.csv", 1200, shift=2.0 * (sites == "north"))  # the two changes cancel in the whole
    table.assign(site=sites)[["id", "site"]].to_csv("sites.csv", index=False)
    found = alarm("new.csv", "--reference", "run", "--by", "site", "--metadata", "sites.csv")
    assert [part["shifted"] for part in found["subgroups"]] == [True, True]
    assert found["p"] == pytest.approx(3 / 2000)  # the least that the permutations give, for three tests
    assert found["p_overall"] > 0.05
    assert "Unknown column 'ward'" in refusal("monitor", "new.csv", "--reference", "run", "--by", "ward")


def test_another_model_is_refused_and_one_of_several_can_be_named():
    old = screening("a.csv", labelled=True, seed=100)
    pd.concat([old.assign(model="net", seed=1), old.assign(model="net", seed=2)]).to_csv("a.csv", index=False)
    screening("new.csv")
    assert "--reference-model 'net (seed 1)'" in advice("monitor", "new.csv", "--reference", "a.csv")
    assert rm.monitor("new.csv", "a.csv", reference_model="net (seed 2)").model == "net (seed 2)"
    screening("new.csv").assign(model="net", seed=2).to_csv("new.csv", index=False)
    assert rm.monitor("new.csv", "a.csv").model == "net (seed 2)"
    screening("new.csv", model="other")
    assert "are of other, but" in advice("monitor", "new.csv", "--reference", "a.csv")


def test_raw_outputs_are_not_held_against_calibrated_ones():
    screening("val.csv", seed=7, labelled=True)
    reference_run("--calibrate", "temperature", "--fit-on", "val.csv")
    screening("new.csv")
    assert "after a calibration (temperature)" in advice("monitor", "new.csv", "--reference", "run")


def test_the_accuracy_is_estimated_beside_its_largest_error_under_corruption():
    old, new = patients(0), patients(1, first_id=1000).query("severity == 3")
    old.to_csv("old.csv", index=False)
    new.drop(columns=["label", "corruption", "severity"]).to_csv("new.csv", index=False)
    found = alarm("new.csv", "--reference", "old.csv", "--by", "sex")

    def outcomes(table):
        outputs = table.filter(like="prob_")
        return outputs.max(axis=1), outputs.idxmax(axis=1).str.removeprefix("prob_") == table.label

    for part, rows in ((found, "age > 0"), (found["subgroups"][1], "sex == 'male'")):
        clean, *corrupted = (outcomes(cell) for _, cell in old.query(rows).groupby("severity"))
        cut = np.sort(clean[0])[(~clean[1]).sum() - 1]
        errors = [abs((confidence > cut).mean() - right.mean()) for confidence, right in corrupted]
        assert part["estimated_accuracy"] == pytest.approx((outcomes(new.query(rows))[0] > cut).mean())
        assert part["estimate_error"] == pytest.approx(max(errors))
    assert found["flag_rate"] is None  # three classes, of which none is positive
    assert sum(of_class["flag_rate"] for of_class in found["classes"]) == pytest.approx(1)
    printed = robustmed("monitor", "new.csv", "--reference", "old.csv", "--by", "sex", code=1).stdout
    assert f"off by up to {found['estimate_error']:.3f}" in printed
    new.assign(prob_a=0.98, prob_b=0.01, prob_mel=0.01).to_csv("sure.csv", index=False)
    sure = rm.monitor("sure.csv", "old.csv")
    assert (sure.estimated_accuracy, sure.beyond_corruptions) == (1, True)
    assert any("may be far larger" in note for note in sure.notes)
    old.query("severity == 0").to_csv("same.csv", index=False)
    assert rm.monitor("same.csv", "old.csv").beyond_corruptions is False


def test_ties_neither_bias_the_estimate_nor_the_aligned_threshold():
    confidence, correct = np.array([0.6, 1, 1, 1, 1]), np.array([False, False, True, True, True])
    assert ConfidenceCut.fit(confidence, correct).estimated_accuracy(confidence) == pytest.approx(0.6)
    risks = np.array([0.1, 0.5, 0.5, 0.5, 0.9])
    assert [aligned_threshold(risks, rate) for rate in (0.4, 0.7, 1)] == [0.9, 0.5, 0.1]
    assert aligned_threshold(risks, 0) > 0.9


def test_each_finding_has_its_own_rate_and_threshold_and_scores_have_none():
    rng = np.random.default_rng(0)
    old, new = (pd.DataFrame(rng.random((300, 2)), columns=["prob_Edema", "prob_Mass"]) for _ in "ab")
    old.assign(label_Edema=rng.integers(-1, 2, 300), label_Mass=rng.integers(2, size=300)).to_csv("old.csv")
    new = new.assign(prob_Mass=new.prob_Mass**3)
    new[["prob_Mass", "prob_Edema"]].to_csv("new.csv")
    found = rm.monitor("new.csv", "old.csv", threshold={"Edema": 0.2, "Mass": 0.6})
    edema, mass = found.classes
    assert found.shifted
    assert edema.distance < 0.15 < mass.distance
    assert (edema.flag_rate, mass.flag_rate) == (
        (new.prob_Edema >= 0.2).mean(),
        (new.prob_Mass >= 0.6).mean(),
    )
    assert mass.aligned_threshold == pytest.approx(0.6**3, abs=0.08)
    assert found.flag_rate == ((new.prob_Edema >= 0.2) | (new.prob_Mass >= 0.6)).mean()
    one = rm.monitor("new.csv", "old.csv", positive="Edema")
    assert (one.shifted, one.n_reference) == (False, 300)  # an unknown label drops no case
    printed = robustmed("monitor", "new.csv", "--reference", "old.csv", "--outputs", "scores", code=1).stdout
    assert "no flag rate" in printed


def test_a_patients_copies_are_no_further_evidence():
    rng = np.random.default_rng(0)
    first, second = rng.random((60, 3)), rng.random((60, 3)) + 0.05
    once = permutation_test(Side(first, np.arange(60)), Side(second, np.arange(60)), 0.01)
    copies = (Side(values.repeat(8, axis=0), np.arange(60).repeat(8)) for values in (first, second))
    assert once.p > 0.1
    assert permutation_test(*copies, 0.01).p == pytest.approx(once.p, abs=0.1)
    constant = Side(np.ones((20, 1)), np.arange(20))
    assert permutation_test(constant, constant, 0.01).p == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("images_each", "sizes"), [((1, 1), (60, 60)), ((4, 4), (300, 300)), ((1, 4), (40, 400))]
)
def test_one_hospitals_cases_seldom_raise_an_alarm(images_each, sizes):
    rng = np.random.default_rng(0)
    alarms, significant, _ = false_alarms(3 * rng.normal(size=4000), images_each, sizes, 150, rng)
    assert alarms <= 0.05
    assert 0 < significant < 0.1


def test_the_interval_of_a_flag_rate_is_over_patients():
    assert flag_rate_coverage(50, 4, 0.5, 300, np.random.default_rng(0)) >= 0.93


def test_both_other_hospitals_of_camelyon17_are_noticed(real_data):
    with zipfile.ZipFile(real_data / "camelyon17-predictions.zip") as archive:
        archive.extractall()
    own, *others = (next(Path().rglob(f"{name}_outputs.csv")) for name in ("id_val", "val", "test"))
    assert [rm.monitor(other, own).shifted for other in others] == [True, True]
    tables = [pd.read_csv(path) for path in (own, *others)]
    outputs = [softmax(table[["logit0", "logit1"]].to_numpy(), axis=1) for table in tables]
    cut = ConfidenceCut.fit(outputs[0].max(axis=1), outputs[0].argmax(axis=1) == tables[0].label.to_numpy())
    assert [round(cut.estimated_accuracy(new.max(axis=1)), 3) for new in outputs[1:]] == [0.965, 0.951]


@pytest.mark.slow
def test_a_predictions_file_is_monitored_without_torch():
    reference_run()
    screening("new.csv")
    assert "torch" not in imported_by("monitor", "new.csv", "--reference", "run")


def test_images_in_a_folder_or_a_table_get_the_predictions_that_evaluate_gives():
    model = [*brightness_model(), "--classes", "dark,light"]
    robustmed("evaluate", *model, "--data", bright_or_dark("old"), "--positive", "light", "--out", "run")
    model = [word for word in model if word not in ("--size", 32)]  # the reference knows it
    Path("old/labels.csv").unlink()
    same = results("monitor", "old", "--reference", "run", *model)
    assert (same["n"], same["distance"], same["flag_rate"]) == (60, 0, 0.5)

    table = pd.read_csv(Path(bright_or_dark("new"), "labels.csv")).drop(columns="label")
    for name in table.image[:30]:
        Image.open(f"new/{name}").point(lambda value: value + 60).save(f"new/{name}")
    table.assign(site=["a"] * 30 + ["b"] * 30, patient=np.arange(60) // 2).to_csv(
        "new/images.csv", index=False
    )
    found = alarm("new/images.csv", "--reference", "run", *model, "--by", "site")
    assert [(part["shifted"], part["groups"]) for part in found["subgroups"]] == [(True, 15), (False, 15)]
    assert "give their model" in advice("monitor", "new", "--reference", "run")
    brightness_model(forward="return torch.stack([-bright, 2 * bright], 1)")
    assert "other weights or options" in refusal("monitor", "old", "--reference", "run", *model)


def test_a_checkpoint_on_its_own_test_images_shows_no_distance(checkpoint, folders):
    table = rm.evaluate(checkpoint, out="run")
    for image in rm.load_run("run").predictions().id:
        Path("new", image).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folders / image, Path("new", image))
    found = rm.monitor("new", table, model=rm.load_model(checkpoint), by="folder")
    assert found.n == found.n_reference
    assert found.distance < 0.05
    assert [part.subgroup for part in found.subgroups] == ["folder=healthy", "folder=mild", "folder=severe"]
    assert rm.monitor("run", "run").distance == 0
    with pytest.raises(rm.InputError, match="other weights or options"):
        rm.monitor("new", "run", model=checkpoint, tta="flips")


def test_a_segmenters_run_is_refused():
    masks = make_masked("data", 12) / "masks"
    shutil.copytree(masks, "predicted")
    robustmed("score", "predicted", "--labels", masks, "--out", "run")
    screening("new.csv")
    assert "segmenter's run" in refusal("monitor", "new.csv", "--reference", "run")


def as_bfloat16(values):
    bits = values.to_numpy(np.float32).view(np.uint32)
    return ((bits + 0x8000) & 0xFFFF0000).view(np.float32)


@pytest.mark.parametrize(
    "saved",
    [
        lambda risks: risks.round(1),
        lambda risks: risks.map("{:.3g}".format),
        lambda risks: risks.astype(np.float16).astype(float),
        as_bfloat16,
    ],
)
def test_the_references_own_cases_show_no_shift_however_one_column_was_saved(saved):
    old = reference_run("--positive", "mel", skill=7)
    old[["id"]].assign(prob_mel=saved(old.prob_mel)).to_csv("new.csv", index=False)
    assert rm.monitor("new.csv", "run").distance < 0.01


def test_rounding_that_crosses_the_threshold_moves_no_flag_rate():
    old = screening("clean.csv", skill=5, labelled=True, corruption="clean", severity=0)
    pd.concat([old, old.assign(corruption="fog", severity=1)]).to_csv("old.csv", index=False)
    old[["id", "prob_mel"]].round(2).to_csv("new.csv", index=False)
    assert (old.prob_mel >= 0.002).mean() > (old.prob_mel.round(2) >= 0.002).mean() + 0.1
    found = rm.monitor("new.csv", "old.csv", positive="mel", threshold=0.002)
    assert found.flag_rate_change == 0
    assert found.estimated_accuracy == pytest.approx(found.accuracy_reference)
    assert any("saved with 2 decimals" in caveat for caveat in found.caveats)
    old[["id"]].assign(prob_mel=old.prob_mel.round()).to_csv("stuck.csv", index=False)
    assert rm.monitor("stuck.csv", "old.csv").shifted


def test_the_advice_for_a_files_outputs_does_not_lead_to_a_false_alarm():
    risks = reference_run("--positive", "mel").prob_mel
    for columns, expected in (
        ({"prob_mel": 100 * risks}, "divide them by 100"),
        ({"prob_mel": 100 * risks, "prob_nv": 100 - 100 * risks}, "divide them by 100"),
        ({"score_mel": risks}, "--outputs probabilities"),
        ({"prob": risks}, "--score-column CLASS=prob"),
    ):
        pd.DataFrame(columns).assign(site="a").to_csv("new.csv", index=False)
        with pytest.raises(rm.InputError, match=expected):
            rm.monitor("new.csv", "run")


def test_a_site_that_is_too_small_to_tell_is_not_covered_by_no_shift():
    reference_run("--positive", "mel", count=1000)
    screening("new.csv", 1000, site=["small"] * 6 + ["large"] * 994)
    found = rm.monitor("new.csv", "run", by="site", tolerance=0.15)
    assert (found.verdict, found.verdict_overall) == ("too few cases to tell", "no shift found")
    assert [part.aligned_threshold is None for part in found.subgroups] == [False, True]
    assert any("may be noise" in note for note in found.notes)


def test_dates_are_divided_by_month():
    reference_run()
    days = pd.date_range("2026-01-01", periods=90).repeat(2)
    for dates in (days, days.strftime("%Y%m%d"), days.strftime("%Y-%m-%dT08:30")):
        screening("new.csv", 180, date=dates)
        found = rm.monitor("new.csv", "run", by="date:month")
        assert {part.subgroup: part.n for part in found.subgroups} == {
            "date=2026-01": 62,
            "date=2026-02": 56,
            "date=2026-03": 62,
        }
    screening("new.csv", 180, date=days.strftime("%d/%m/%Y"))
    assert "year first" in refusal("monitor", "new.csv", "--reference", "run", "--by", "date:month")


def test_no_folds_own_threshold_is_taken_for_the_new_cases():
    folds = np.resize([1, 2, 3], 400)
    screening("val.csv", seed=7, labelled=True, fold=folds)
    old = screening("old.csv", seed=100, labelled=True, fold=folds)
    screening("new.csv")
    for fitted in ({"at_sensitivity": 0.9}, {"calibrate": "temperature"}, {"defer": 0.2}):
        with pytest.raises(rm.InputError, match="3 folds that each have their own"):
            rm.monitor("new.csv", "old.csv", positive="mel", fit_on="val.csv", **fitted)
    found = rm.monitor("new.csv", "old.csv", positive="mel", threshold=0.3)
    assert found.flag_rate_reference == (old.prob_mel >= 0.3).mean()
    assert any("models of 3 folds" in caveat for caveat in found.caveats)


def test_deferral_and_conformal_sets_with_sites():
    screening("val.csv", seed=7, labelled=True)
    clean = screening("old.csv", seed=100, labelled=True, corruption="clean", severity=0, site="a")
    foggy = screening("old.csv", seed=100, labelled=True, shift=2, corruption="fog", severity=1, site="a")
    pd.concat([clean, foggy]).to_csv("old.csv", index=False)
    new = screening("new.csv", shift=-1.5, labelled=True, site="a")
    views = {"positive": "mel", "threshold": 0.3, "defer": 0.3, "conformal": 0.99, "fit_on": "val.csv"}
    found = rm.monitor("new.csv", "old.csv", by="site", **views)
    assert (new.prob_mel >= found.aligned_threshold - 1e-12).mean() == (clean.prob_mel >= 0.3).mean()
    assert found.subgroups[0].estimate_error == found.estimate_error  # the one site is the whole
    scored = [rm.load_run(path).results(**views).set_size[0] for path in ("new.csv", "old.csv")]
    assert [found.set_size, found.set_size_reference] == pytest.approx(scored)
    screening("new.csv", skill=0).assign(prob_mel=0.3, prob_nv=0.7).to_csv("new.csv", index=False)
    assert any("get an answer" in note for note in rm.monitor("new.csv", "old.csv", **views).notes)

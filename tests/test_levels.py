"""Acquisition faults as conditions: how their levels are chosen, stored, averaged and worded."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, refusal, results, robustmed

import robustbench_med
from robustbench_med import InputError
from robustbench_med.analysis.benchmark_size import size_caveats
from robustbench_med.core.conditions import MODALITIES, Condition, Scale, match_corruption
from robustbench_med.core.errors import warnings_shown_by
from robustbench_med.core.names import FAULT_SCALES, built_in_corruptions, full_name
from robustbench_med.corruptions.acquisition.fault import FAULTS, Fault
from robustbench_med.corruptions.suites import SUITES, Plan, fault_scales
from robustbench_med.evaluation.options import plan_of
from robustbench_med.options.conditions import ConditionOptions
from robustbench_med.runs.folder import RunFolder
from robustbench_med.runs.seen import is_seen
from robustbench_med.studies.definition import Overrides, load_study
from robustbench_med.studies.spelling import check_spelling

DARK, COARSE = "camera/underexposure", "camera/resolution"
EVALUATE = ["evaluate", "--model", ROOT / "reports/gate/model.safetensors", "--limit", 24, "--device", "cpu"]
# The share of right predictions under each (corruption, severity, unit).
MIXED = {
    ("clean", 0, ""): 0.9,
    ("fog", 1, ""): 0.8,
    ("fog", 3, ""): 0.7,
    (DARK, 0, "stops"): 0.9,
    (DARK, 0.5, "stops"): 0.85,
    (DARK, 3, "stops"): 0.65,
    (COARSE, 8, "times coarser"): 0.6,
    ("lab/glare", 2.5, "<b>% & lux"): 0.75,
}


def planned(**keywords):
    plan = plan_of(ConditionOptions.of(keywords))
    return [str(corruptor.condition) for corruptor in plan.corruptors(None)][1:]


def predictions(path, accuracies=MIXED, model="net"):
    labels, cells = np.arange(40) % 2, []
    for (corruption, severity, unit), accuracy in accuracies.items():
        predicted = np.where(np.arange(40) < round(40 * accuracy), labels, 1 - labels)
        risk = np.where(predicted, 0.8, 0.2)
        columns = {"id": range(40), "label": labels, "prob_0": 1 - risk, "prob_1": risk, "model": model}
        cells.append(pd.DataFrame(columns | {"corruption": corruption, "severity": severity, "unit": unit}))
    pd.concat(cells).to_csv(path, index=False)
    return path


def accuracy_by_name(rows):
    return {row["corruption"]: row["accuracy"] for row in rows}


class TestNames:
    def test_the_torch_free_table_is_that_of_the_faults(self):
        built_in = {name: scale for name, scale in fault_scales().items() if not FAULTS[name].code}
        assert built_in == FAULT_SCALES

    @pytest.mark.parametrize("modality", MODALITIES)
    def test_a_suite_has_its_modality_and_only_camera_faults_beside(self, modality):
        names = SUITES[modality].corruptions
        assert {name for name in FAULTS if name.startswith(f"{modality}/")} <= set(names)
        assert {name.partition("/")[0] for name in names} == {modality, "camera"}
        assert len(planned(suite=modality)) == 5 * len(names)

    def test_short_names(self):
        known = built_in_corruptions()
        assert full_name("defocus", known) == "defocus_blur"
        assert full_name("MRI/rician+jpeg", known) == "mri/rician_noise+jpeg_compression"
        assert match_corruption("shot", ["shot_noise+fog"]) is None
        with pytest.raises(InputError, match=DARK):
            full_name("underexposure", known)
        with pytest.raises(InputError, match="each side"):
            full_name("fog+", known)

    def test_only_medmnist_c_names_have_a_benchmark(self):
        names = [DARK, "dermamnist/pixelate+dermamnist/bubble", "dermamnist/pixelate"]
        assert [Condition(name, 1).benchmark for name in names] == ["", "", "dermamnist"]
        assert Condition.of("lab/glare", 1, Scale("lux")).benchmark == ""

    def test_a_composition_is_seen_if_a_part_is(self):
        assert is_seen(f"fog+{DARK}", ["fog"])
        assert is_seen("fog", [f"fog+{DARK}"])
        assert not is_seen("mri/motion", ["motion"])

    def test_the_list_has_each_fault_with_its_levels(self):
        listed = results("list", "faults")["faults"]
        assert listed.keys() == FAULTS.keys()
        assert f"{FAULTS[DARK].levels[-1]:g} stops" in listed[DARK]


class TestChoosingLevels:
    def test_levels_and_severities(self):
        assert planned(corruption=DARK, level=[0, 0.7, 1]) == [
            f"{DARK} 0 stops",
            f"{DARK} 0.7 stops",
            f"{DARK} 1 stop",
        ]
        assert planned(corruption=DARK, severity=5) == planned(corruption=DARK, level=FAULTS[DARK].levels[4])

    def test_a_table_gives_faults_their_own_levels(self):
        chosen = planned(corruption=["fog", DARK], severity=2, level={DARK: [0.7], COARSE: 2.5})
        assert chosen == ["fog 2", f"{DARK} 0.7 stops", f"{COARSE} 2.5 times coarser"]

    def test_a_suite_file_gives_faults_their_own_levels(self):
        Path("own.toml").write_text(f'corruptions = ["fog"]\nseverities = [1]\n[levels]\n"{DARK}" = [0.7, 2]')
        assert planned(suite="own.toml") == ["fog 1", f"{DARK} 0.7 stops", f"{DARK} 2 stops"]
        Path("faults.toml").write_text(f'[levels]\n"{DARK}" = [0.7]')
        with pytest.raises(InputError, match="Leave out --severity"):
            planned(suite="faults.toml", severity=1)

    @pytest.mark.parametrize(
        ("keywords", "cause"),
        [
            ({"corruption": [DARK, COARSE], "level": 2}, "one fault"),
            ({"corruption": "defocus", "level": 2}, "Did you mean camera/defocus"),
            ({"corruption": f"{DARK}+{COARSE}", "level": 2}, "no level"),
            ({"level": 2}, "needs the fault"),
            ({"corruption": DARK, "level": 2, "severity": 1}, "either --level or --severity"),
            ({"suite": "camera", "level": 2}, "cannot go with --suite"),
            ({"corruption": COARSE, "level": 0.5}, "lowest level .* 1 times coarser"),
            ({"corruption": "camera/haze", "level": 1.5}, "highest level"),
            ({"corruption": DARK, "level": float("nan")}, "finite"),
            ({"corruption": DARK, "level": True}, "takes numbers"),
            ({"corruption": DARK, "level": []}, "empty"),
        ],
    )
    def test_refusals(self, keywords, cause):
        with pytest.raises(InputError, match=cause):
            planned(**keywords)

    def test_a_study_gives_faults_their_own_levels(self):
        evaluate = f'[evaluate]\nsuites = ["mri"]\nseverities = [1]\nlevels = {{ "{COARSE}" = [2.5] }}'
        Path("study.toml").write_text(f'[data]\nlocation = "synthetic"\n[methods.baseline]\n{evaluate}')
        check_spelling(Path("study.toml"), corruptions=True)
        plan = plan_of(load_study(Path("study.toml"), Overrides()).conditions)
        levels = [corruptor.condition for corruptor in plan.corruptors(None)]
        assert [level for name, level in levels if name == COARSE] == [2.5]
        assert ("mri/motion", FAULTS["mri/motion"].levels[0]) in levels

    def test_a_study_is_refused_by_its_spelling(self):
        Path("study.toml").write_text(f'[evaluate.levels]\n"{COARSE}" = [0.5]')
        with pytest.raises(InputError, match="lowest level"):
            check_spelling(Path("study.toml"), corruptions=True)

    @pytest.mark.slow
    def test_a_senseless_level_is_refused_without_torch(self):
        command = ["evaluate", "--model", "m", "--corruption", DARK, "--level", "-1"]
        arguments = [sys.executable, "-X", "importtime", "-m", "robustbench_med", *command]
        done = subprocess.run(arguments, capture_output=True, text=True, check=False)
        assert "lowest level" in done.stderr
        assert "torch" not in done.stderr.split()

    def test_a_plan_checks_for_itself(self):
        with pytest.raises(InputError, match="either"):
            Plan(corruptions=[DARK], severities=[1], levels=[1])


class TestStoredLevels:
    @pytest.mark.slow
    def test_close_levels_are_cells_of_their_own_and_are_reused(self):
        command = [*EVALUATE, "--corruption", DARK, "--level", f"0.3,{0.1 + 0.2!r},0.3000001", "--out", "run"]
        rows = results(*command)
        expected = [(0, None), (0.3, "stops"), (0.1 + 0.2, "stops"), (0.3000001, "stops")]
        assert [(row["severity"], row["unit"]) for row in rows] == expected
        assert len(RunFolder(Path("run")).manifest().conditions) == 4
        again = robustmed(*command)
        assert "4 reused" in again.stderr
        assert "0.3000001 stops" in again.stdout

    @pytest.mark.slow
    def test_a_users_unit_outlives_its_fault(self, monkeypatch):
        with monkeypatch.context() as patch:
            glare = Fault(
                "lab/glare", lambda images, level, draws: images, "lux", (2, 3, 4, 5, 6), harmless=1
            )
            patch.setitem(FAULTS, glare.name, glare)
            Path("plugin.py").touch()
            levels = ["--plugin", "plugin.py", "--corruption", glare.name, "--level", "1,2.5"]
            robustmed(*EVALUATE, *levels, "--out", "run")
        assert RunFolder(Path("run")).manifest().faults == {"lab/glare": Scale("lux", 1)}
        assert results("summary", "run")[0]["conditions"] == ["lab/glare 2.5"]
        robustbench_med.load_run("run").predictions().to_csv("again.csv", index=False)
        assert [row["unit"] for row in results("score", "again.csv")] == [None, "lux", "lux"]

    def test_runs_in_two_units_are_neither_compared_nor_mixed(self):
        predictions("old.csv", {("clean", 0, ""): 0.9, (DARK, 1, "stops"): 0.8}, "old")
        predictions("new.csv", {("clean", 0, ""): 0.9, (DARK, 1, "dB"): 0.8}, "new")
        assert "'stops' in the one, and in 'dB'" in refusal("compare", "old.csv", "new.csv")
        assert "'stops' in the one, and in 'dB'" in refusal("gate", "new.csv", "--baseline", "old.csv")
        robustmed("score", "old.csv", "--out", "run")
        assert "in 'stops', and not in 'dB'" in refusal("score", "new.csv", "--out", "run")

    def test_a_column_of_hospital_units_is_not_taken_for_the_levels(self):
        predictions("wards.csv", {("clean", 0, "ICU"): 0.9, ("mine", 1, "ICU"): 0.8, (DARK, 2, "ICU"): 0.7})
        assert [row["unit"] for row in results("score", "wards.csv")] == [None, None, "stops"]

    def test_one_fault_in_two_units_is_refused(self):
        predictions("two.csv", {("lab/glare", 1, "lux"): 0.9, ("lab/glare", 2, "cd"): 0.8})
        assert "several units" in refusal("score", "two.csv")


class TestMeans:
    def test_faults_have_a_mean_of_their_own_without_the_harmless_level(self):
        means = accuracy_by_name(results("summary", predictions("mixed.csv")))
        assert means[DARK] == pytest.approx(0.75)
        assert means["faults/mean"] == pytest.approx((0.75 + 0.6 + 0.75) / 3)
        assert means["imagenet-c/mean"] == pytest.approx(0.75)

    def test_a_searched_level_moves_no_mean(self):
        robustmed("score", predictions("mixed.csv"), "--out", "run")
        folder = RunFolder(Path("run"))
        folder.write_manifest(folder.manifest().model_copy(update={"searched": (Condition(DARK, 3),)}))
        assert accuracy_by_name(results("summary", "run"))[DARK] == pytest.approx(0.85)
        robustmed("report", "run", "--out", "first")
        robustmed("report", "first/results.csv", "--out", "second")
        tables = [Path(name, "tables/corruptions.tex").read_text() for name in ("first", "second")]
        assert tables[0] == tables[1]
        robustmed("score", "mixed.csv", "--out", "run")  # now a user has asked for it
        assert folder.manifest().searched == ()


class TestWording:
    def test_a_comparison_does_not_take_level_0_for_a_mean(self):
        files = predictions("a.csv", model="a"), predictions("b.csv", model="b")
        units = {row["corruption"]: row["unit"] for row in results("compare", *files)}
        assert (units[DARK], units["fog"], units["faults/mean"]) == ("stops", None, None)
        assert DARK not in robustmed("compare", *files).stdout
        assert "0.5 stops" in robustmed("compare", *files, "--all").stdout

    def test_the_gate_names_the_level_in_its_unit(self):
        gate = ["gate", predictions("mixed.csv"), "--junit", "j.xml", "--markdown", "m.md"]
        printed = robustmed(*gate, "--min", "accuracy=0.68", code=1).stdout
        assert f"FAIL net, {DARK} 3 stops" in printed
        assert f"{DARK} 0 stops" in Path("j.xml").read_text()
        assert f"{COARSE} 8 times coarser" in Path("m.md").read_text()

    @pytest.mark.parametrize("condition", [f"{DARK} 0.5", f"{DARK} 0.5 stops"])
    def test_a_plan_names_a_level(self, condition):
        criterion = f'name = "Dark"\nmetric = "accuracy"\nmin = 0.5\nconditions = ["{condition}"]'
        Path("plan.toml").write_text(f"[[criterion]]\n{criterion}")
        verdict = results("gate", predictions("mixed.csv"), "--plan", "plan.toml")
        assert [(check["severity"], check["unit"]) for check in verdict["checks"]] == [(0.5, "stops")]
        assert f"{DARK} (0.5 stops)" in verdict["criteria"][0]

    @pytest.mark.parametrize("saved", ["analysis.json", "results.csv"])
    def test_a_report_keeps_units_apart_and_so_do_its_saved_files(self, saved):
        robustmed("report", predictions("mixed.csv"), "--out", "first")
        robustmed("report", Path("first", saved), "--out", "second")
        levels = Path("second/tables/levels.tex").read_text()
        assert levels == Path("first/tables/levels.tex").read_text()
        assert "0.5 stops & 0.700" in levels
        assert r"\% \& lux" in levels
        assert "Severity & 1 & 3 & 1 & 3" in Path("second/tables/robustness.tex").read_text()

    def test_the_pages_heat_map_has_a_table_for_each_unit(self):
        robustmed("report", predictions("mixed.csv"), "--out", "report")
        page = Path("report/report.html").read_text()
        data = json.loads(page.partition('id="data"')[2].partition(">")[2].partition("</script>")[0])
        assert [strip["heads"] for strip in data["sections"]["heatmap"]["strips"]] == [
            ["Severity", "1", "3"],
            ["stops", "0", "0.5", "3"],
            ["times coarser", "8"],
            ["<b>% & lux", "2.5"],
        ]
        assert "<b>% &" not in page

    def test_each_curve_is_over_its_own_unit_and_starts_at_the_harmless_level(self):
        with warnings_shown_by(lambda message: None):
            figure = robustbench_med.plot(predictions("mixed.csv"), "degradation", metric="accuracy")
        axes = {axis.get_xlabel(): list(axis.lines[0].get_xdata()) for axis in figure.axes}
        assert (axes["Severity"], axes["times coarser"]) == ([0, 1, 3], [1, 8])


class TestSizeCaveat:
    @pytest.mark.parametrize(
        ("name", "side", "words"),
        [
            ("shot_noise", 64, "coarser"),
            (f"{DARK}+dermamnist/pixelate", 512, "finer"),
            ("defocus_blur+brightness", 32, "far stronger"),
        ],
    )
    def test_a_benchmark_far_from_its_size_has_one(self, name, side, words):
        (sentence,) = size_caveats([Condition(name, 1)], side)
        assert words in sentence

    @pytest.mark.parametrize(
        ("name", "side"), [("shot_noise", 256), ("camera/defocus", 32), ("brightness", 32), ("mine", 32)]
    )
    def test_nothing_else_has(self, name, side):
        assert size_caveats([Condition(name, 1)], side) == []

    @pytest.mark.slow
    def test_it_travels_with_the_run(self):
        robustmed(*EVALUATE, "--corruption", "shot", "--severity", 1, "--out", "run")
        assert "made for 224 px. At 64 px" in robustmed("summary", "run").stderr
        assert any("made for 224" in note for note in results("gate", "run", "--min", "accuracy=0")["notes"])

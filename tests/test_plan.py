"""`gate --plan`, its sample sizes and its record, and regressions in subgroups."""

import hashlib
import json
import subprocess
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import plan as simulation
import pytest
from helpers import program, refusal, results, robustmed
from scipy.stats import binom, binomtest

import robustbench_med as rm
from robustbench_med.analysis.verdict import Verdict
from robustbench_med.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::robustbench_med.RobustmedWarning")
MEL = ["--positive", "mel"]
SENSITIVITY = {"metric": "sensitivity"}


def predictions(prefix, *, lost_in_women=0, conditions=(("clean", 0), ("fog", 1), ("fog", 3))):
    """400 ill and 200 healthy patients. The model finds 320 of the ill, and under fog 3 just 240.

    Of the ill, 100 are women, 296 are men and 4 are of unknown sex. The women's sensitivity is 0.78.
    """
    number = np.arange(600)
    ill = number < 400
    sex = np.select(
        [number < 100, number < 396, ill, number % 2 == 0], ["female", "male", "", "female"], "male"
    )
    flagged = ((number >= 22 + lost_in_women) & (number < 100)) | ((number >= 158) & (number < 420))
    about = {"id": [f"{prefix}{n}" for n in number], "label": np.where(ill, "mel", "nv"), "sex": sex}
    tables = []
    for corruption, severity in conditions:
        flagged_here = flagged & ~((severity == 3) & (number >= 200) & (number < 280))
        risk = np.where(flagged_here, 0.7, 0.2) + number / 6000
        tables.append(
            pd.DataFrame(about | {"prob_mel": risk, "corruption": corruption, "severity": severity})
        )
    return pd.concat(tables).assign(model="net")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder, clean = tmp_path_factory.mktemp("plan"), [("clean", 0)]
    tables = {
        "old": predictions("a"),
        "copy": predictions("a"),
        "new": predictions("a", lost_in_women=17),
        "old-abroad": predictions("b", conditions=clean),
        "abroad": predictions("b", lost_in_women=1, conditions=clean),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        robustmed("score", folder / f"{name}.csv", "--keep", "sex", "--out", folder / name)
    return folder


@pytest.fixture(autouse=True)
def runs(stored, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in stored.iterdir():
        Path(path.name).symlink_to(path)


def plan_of(*criteria):
    tables = ["".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items()) for keys in criteria]
    Path("plan.toml").write_text("".join(f"[[criterion]]\n{table}" for table in tables))
    return "plan.toml"


def gate(run, baseline, *criteria, **options):
    return rm.gate(run, baseline, plan=plan_of(*criteria), positive="mel", **options)


def test_a_limit_is_judged_by_its_bound_and_nothing_else_counts():
    exact = binomtest(303, 400).proportion_ci()
    (check,) = gate("new", "old", SENSITIVITY | {"min": 0.7, "conditions": "clean"}).checks
    assert (check.passed, check.counts, check.cases, check.groups) == (True, (303, 400), 600, 400)
    assert (check.low, check.high) == pytest.approx(exact, abs=0.004)
    (check,) = gate("new", None, SENSITIVITY | {"min": 0.74, "conditions": "clean"}).checks
    assert (check.value, check.passed, check.undecided) == (303 / 400, False, True)


def test_a_maximum_is_judged_by_the_upper_bound():
    verdict = gate(
        "new", None, *(SENSITIVITY | {"max": most, "conditions": "clean"} for most in (0.78, 0.82))
    )
    assert [check.passed for check in verdict.checks] == [False, True]


def test_a_margin_holds_in_each_subgroup_that_is_not_excluded():
    margin = SENSITIVITY | {"margin": 0.1, "conditions": ["clean"], "by": ["sex"]}
    checks = {check.subgroup: check for check in gate("new", "old", margin).checks}
    assert {name: check.passed for name, check in checks.items()} == {
        None: True,
        "sex=female": False,
        "sex=male": True,
        "sex=unknown": False,
    }
    assert (checks["sex=female"].baseline_counts, checks["sex=female"].counts) == ((78, 100), (61, 100))
    assert checks["sex=male"].bound == pytest.approx(1 - 0.025 ** (1 / 296))
    assert "rests on 4" in checks["sex=unknown"].message
    verdict = gate("copy", "old", margin | {"exclude": ["Sex=Unknown"]})
    assert verdict.passed
    assert "copy: no criterion is tested apart in sex=unknown (4 images)." in verdict.plan.not_checked


@pytest.mark.parametrize(
    ("conditions", "outcomes"),
    [
        ({}, [True, True, False]),
        ({"conditions": ["fog"]}, [True, False]),
        ({"conditions": ["fog 1"]}, [True]),
    ],
)
def test_a_condition_is_a_corruption_or_one_of_its_severities(conditions, outcomes):
    assert [
        check.passed for check in gate("old", None, SENSITIVITY | {"min": 0.7} | conditions).checks
    ] == outcomes


def test_each_data_set_has_its_own_criteria_and_baseline_in_one_verdict():
    plan = plan_of(
        SENSITIVITY | {"name": "Abroad <b>", "margin": 0.03, "data": "abroad"},
        {"name": "Everywhere", "metric": "specificity", "min": 0.8, "conditions": ["clean"]},
    )
    runs = ["new", "abroad", "--baseline", "old-abroad", "--baseline", "old"]
    verdict = results("gate", *runs, *MEL, "--plan", plan, "--junit", "gate.xml", "--markdown", "gate.md")
    assert [(check["data"], check["value"], check["baseline"]) for check in verdict["checks"]] == [
        ("abroad", 319 / 400, 320 / 400),
        ("new", 0.9, None),
        ("abroad", 0.9, None),
    ]
    digest = hashlib.sha256(Path(plan).read_bytes()).hexdigest()
    assert verdict["plan"]["sha256"] == digest
    assert "new: no criterion covers fog (1, 3)." in verdict["plan"]["not_checked"]
    junit, markdown = ElementTree.parse("gate.xml"), Path("gate.md").read_text(encoding="utf-8")
    assert junit.find(".//property").get("value") == digest
    assert junit.find(".//testcase").get("name") == "Abroad <b> (abroad, net, clean, sensitivity)"
    assert digest in markdown
    assert r"Met: Abroad \<b\>" in markdown


def test_what_is_missing_or_undefined_never_passes():
    verdict = gate(["old", "abroad"], None, SENSITIVITY | {"min": 0.5, "conditions": ["fog 1"]})
    assert [(check.passed, check.value) for check in verdict.checks] == [(True, 0.8), (False, None)]
    predictions("a", conditions=[("clean", 0)]).to_csv("clean.csv", index=False)
    for run, baseline, side in (("clean.csv", "old", "run"), ("old", "clean.csv", "baseline")):
        checks = gate(run, baseline, SENSITIVITY | {"margin": 0.1}).checks
        assert [check.message for check in checks if not check.passed] == [f"is missing from the {side}"] * 2
    specificity = {"metric": "specificity", "min": 0.5, "conditions": "clean", "by": "sex"}
    (failed,) = [check for check in gate("old", None, specificity).checks if not check.passed]
    assert (failed.subgroup, failed.value) == ("sex=unknown", None)


def test_the_verdict_tells_models_and_data_apart():
    verdict = gate(["new", "abroad.csv"], "old", SENSITIVITY | {"min": 0.5})
    home, abroad = verdict.data
    (again,) = rm.gate("copy", min={"accuracy": 0.1}).data
    assert again.sha256 == home.sha256 != abroad.sha256
    assert again.models[0].predictions_sha256 == home.baselines[0].predictions_sha256
    assert again.models[0].predictions_sha256 != home.models[0].predictions_sha256
    of_file = hashlib.sha256(Path("abroad.csv").read_bytes()).hexdigest()
    assert abroad.models[0].predictions_file_sha256 == of_file
    assert verdict.versions["robustbench-med"] == rm.__version__


def test_one_verdict_is_on_the_same_model_files():
    def with_file(name, digest):
        run = RunFolder(Path(name)).load()
        return run.with_manifest(
            models=(run.manifest.models[0].model_copy(update={"files": {"net.onnx": digest}}),)
        )

    criterion = SENSITIVITY | {"min": 0.5}
    verdict = gate([with_file("new", "1"), with_file("abroad", "1")], None, criterion)
    assert verdict.data[1].models[0].files == {"net.onnx": "1"}
    with pytest.raises(rm.InputError, match="different files"):
        gate([with_file("new", "1"), with_file("abroad", "2")], None, criterion)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"margn": 0.1}, "Did you mean 'margin'"),
        ({}, "not none"),
        ({"min": 0.5, "max": 0.9}, "not min, max"),
        ({"min": "0.5"}, "min cannot be"),
        ({"min": True}, "min cannot be"),
        ({"min": 80}, "not a percentage"),
        ({"margin": 5}, "not a percentage"),
        ({"margin": -0.1}, "0 or more"),
        ({"min": 0.5, "metric": "sensitivty"}, "Did you mean 'sensitivity'"),
        ({"margin": 0.1, "metric": "calibration_slope"}, "too high and too low"),
        ({"min": 0.5, "conditions": ["fogg"]}, "Did you mean 'fog'"),
        ({"min": 0.5, "conditions": ["fog 2"]}, "fog 1, fog 3"),
        ({"min": 0.5, "conditions": []}, "Name at least one"),
        ({"min": 0.5, "by": ["sax"]}, "Did you mean 'sex'"),
        ({"min": 0.5, "exclude": ["sex=male"]}, "no subgroup of a column in `by`"),
        ({"min": 0.5, "by": ["sex"], "exclude": ["sex=femal"]}, "Did you mean 'sex=female'"),
        ({"min": 0.5, "by": "sex", "exclude": ["sex=female", "sex=male", "sex=unknown"]}, "matches nothing"),
        ({"min": 0.5, "data": "neww"}, "Did you mean 'new'"),
    ],
)
def test_a_faulty_criterion_is_an_error(keys, words):
    with pytest.raises(rm.InputError, match=r"plan\.toml, criterion") as error:
        gate("new", "old", SENSITIVITY | keys)
    assert words in str(error.value)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no criteria"),
        ("[criterion]\nmetric = 'ece'", "no criteria"),
        ("[[criteria]]\nmetric = 'ece'", "Did you mean 'criterion'"),
        ("[[criterion]]\nmetric = 'ece'\nmax = nan", "max cannot be"),
        ("[[criterion]]\nname = 'a'\nmetric = 'ece'\nmax = 0.1\n" * 2, "its own name"),
    ],
)
def test_a_faulty_plan_is_an_error_and_leaves_a_failed_verdict(text, words):
    Path("plan.toml").write_text(text)
    assert words in refusal("gate", "new", "--plan", "plan.toml", "--junit", "gate.xml")
    assert words in ElementTree.parse("gate.xml").find(".//failure").text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            ["--min", "ece=0.1", "--max", "ece=0.2", "--tolerance", "ece=0.1"],
            "leave out --tolerance, --max, --min",
        ),
        (["--corruption", "fog", "--strict", "--by", "sex"], "leave out --corruption, --strict, --by"),
        (["--sample-size", "--junit", "gate.xml"], "no verdict"),
        ([], "needs a baseline on new"),
        (["abroad", "--baseline", "old"], "needs a baseline on abroad"),
        (["--baseline", "old-abroad"], "of other images"),
    ],
)
def test_what_does_not_go_with_a_plan_is_refused(arguments, words):
    assert words in refusal("gate", "new", *arguments, *MEL, "--plan", plan_of(SENSITIVITY | {"margin": 0.1}))


def test_without_a_plan_a_regression_in_one_subgroup_fails():
    options = {
        "positive": "mel",
        "corruption": "clean",
        "tolerance": {"sensitivity": 0.05, "nll": 1, "brier": 1, "ece": 1, "balanced_accuracy": 0.05},
    }
    assert rm.gate("new", "old", **options).passed
    checks = rm.gate("new", "old", by="sex", **options).checks
    failed = {(check.subgroup, check.metric): check for check in checks if not check.passed}
    assert {subgroup for subgroup, _ in failed} == {"sex=female"}
    assert (failed["sex=female", "sensitivity"].baseline, failed["sex=female", "sensitivity"].value) == (
        0.78,
        0.61,
    )
    assert {check.outcome for check in checks if check.subgroup == "sex=unknown"} == {"UNDECIDED"}


def test_the_sample_size_counts_the_cases_that_bind():
    clean = {"conditions": "clean"}
    plan = plan_of(
        SENSITIVITY | clean | {"name": "same", "margin": 0.05},
        SENSITIVITY | clean | {"name": "by sex", "margin": 0.05, "by": "sex", "exclude": "sex=unknown"},
        SENSITIVITY | clean | {"name": "with unknowns", "margin": 0.05, "by": "sex"},
        SENSITIVITY | clean | {"name": "hopeless", "min": 0.9},
        clean | {"name": "limit", "metric": "specificity", "min": 0.8},
    )
    command = ["gate", "copy", "--baseline", "old", *MEL, "--plan", plan, "--sample-size"]
    same, by_sex, with_unknowns, hopeless, limit = results(*command)
    assert (same["name"], same["have"], same["needed"]) == ("same", 400, 72)  # 1 − 0.025^(1/72) < 0.05
    assert (by_sex["have_there"], by_sex["needed_there"], by_sex["needed"]) == (100, 72, 288)
    assert (with_unknowns["have_there"], with_unknowns["needed_there"]) == (4, 72)
    assert hopeless["needed"] is None
    of_unknowns = SENSITIVITY | {"max": 0.9, "by": "sex"}  # all four are found
    assert gate("old", None, of_unknowns, sample_size=True)["needed"].isna().all()
    plan_of(SENSITIVITY | {"name": "hopeless", "min": 0.9})
    assert limit["have"] == 200
    fewest_right = binom.isf(0.025, limit["needed"], 0.8) + 1
    assert 0.78 < binom.sf(fewest_right - 1, limit["needed"], 0.9) < 0.9
    assert "hopeless: No number is enough" in robustmed(*command).stdout
    assert "--plan" in refusal("gate", "copy", "--baseline", "old", "--sample-size")


@pytest.fixture
def verdict_file():
    plan = plan_of(
        SENSITIVITY | {"name": "No <b>worse</b>", "margin": 0.1, "by": "sex", "data": "new"},
        {"name": "Specific", "metric": "specificity", "min": 0.8, "conditions": "clean"},
    )
    command = ["gate", "new", "abroad", "--baseline", "old", *MEL, "--plan", plan, "--json"]
    Path("gate.json").write_text(robustmed(*command, code=1).stdout)
    return Path("gate.json")


def test_a_report_opens_with_the_record_and_keeps_it(verdict_file):
    verdict = Verdict.load(verdict_file)
    other = rm.gate("new", min={"sensitivity": 0.1}, positive="mel")
    rm.report(["new", "abroad"], "report", positive="mel", gate=[verdict_file, other])
    page = rm.report("report/analysis.json", "again").read_text(encoding="utf-8")
    record = page.partition("<main>")[2].partition("</section>")[0]
    for words in (
        "1 of the plan&#39;s 2 criteria",
        "No &lt;b&gt;worse",
        "61 of 100",
        "−0.1700",
        verdict.plan.sha256,
    ):
        assert words in record
    with pytest.raises(rm.InputError, match="other predictions"):
        rm.report("old", "other", positive="mel", gate=verdict)
    checks = [replace(check, value=0.5) if check.data == "abroad" else check for check in verdict.checks]
    with pytest.raises(rm.InputError, match="another specificity on abroad"):
        rm.report(["new", "abroad"], "other", positive="mel", gate=replace(verdict, checks=checks))


@pytest.mark.slow
def test_the_printed_record_has_every_check_and_fits_a_phone(verdict_file):
    from playwright.sync_api import sync_playwright

    verdict, report = (
        Verdict.load(verdict_file),
        rm.report("new", "report", positive="mel", gate=verdict_file),
    )
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program("chromium", "google-chrome"), args=quiet)
        page = browser.new_page(viewport={"width": 360, "height": 800})
        page.goto(report.resolve().as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        page.pdf(path="record.pdf", format="A4")
    text = subprocess.check_output([program("pdftotext"), "-layout", "record.pdf", "-"], text=True)
    record, _, rest = text.partition("End of the record")
    ends = [
        f"{end:.4f}".lstrip("-") for check in verdict.checks if check.low for end in (check.low, check.high)
    ]
    digests = [verdict.plan.sha256, *(data.sha256 for data in verdict.data)]
    assert [
        words for words in (*ends, *digests, "What was not checked", "Reviewed by") if words not in record
    ] == []
    assert "\f" in rest.partition("The results in detail")[0]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["margin", "min"])
def test_a_plan_stops_a_model_at_its_margin_and_passes_an_equal_one_at_its_sample_size(kind):
    world = simulation.World(images="1 to 4")
    at_margin = replace(world, loss_in_women=0.1)
    assert (
        simulation.pass_rate(at_margin, simulation.criterion_of(world, kind, 0.1, ("sex",)), 200, 200) <= 0.05
    )
    criterion = simulation.criterion_of(world, kind, 0.07)
    needed = simulation.needed(world, criterion, pilot_patients=20_000, seed=0)
    assert 0.75 <= simulation.pass_rate(world, criterion, needed, 400) <= 0.9

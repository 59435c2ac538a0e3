"""A verdict is tied to the very data, predictions and decisions that it was reached on."""

from pathlib import Path

import pytest
from helpers import patients, refusal, results, robustmed

PLAN = '[[criterion]]\nname = "finds some"\nmetric = "sensitivity"\nmin = 0.01\nconditions = ["clean"]\n'


@pytest.fixture
def table():
    table = patients(0).query("corruption == 'clean'")
    return table.assign(patient=table.index // 3, lesion=table.index)


def test_the_datas_digest_covers_its_lesions_and_attributes(table):
    def digest(table):
        table.to_csv("p.csv", index=False)
        return results("gate", "p.csv", "--max", "ece=1")["data"][0]["sha256"]

    changed = [table.assign(lesion=table.patient), table.assign(sex="male")]
    assert digest(table) == digest(table[::-1])
    assert len({digest(table), *map(digest, changed)}) == 3


def test_a_report_refuses_a_verdict_on_other_subgroups(table):
    table.to_csv("p.csv", index=False)
    table.assign(sex=table.sex.map({"male": "female", "female": "male"})).to_csv("swapped.csv", index=False)
    Path("plan.toml").write_text(PLAN + 'by = ["sex"]')
    Path("v.json").write_text(
        robustmed("gate", "p.csv", "--plan", "plan.toml", "--positive", "mel", "--json").stdout
    )
    shown = ["--positive", "mel", "--by", "sex", "--gate", "v.json", "--out", "report"]
    assert "another sensitivity" in refusal("report", "swapped.csv", *shown)
    robustmed("report", "p.csv", *shown)


def test_a_report_refuses_another_decision_on_the_external_set_under_any_name(table):
    table.to_csv("own.csv", index=False)
    patients(0, first_id=1000).query("corruption == 'clean'").to_csv("other.csv", index=False)
    for file, run, threshold in (("own", "own", 0.25), ("other", "gated", 0.25), ("other", "renamed", 0.05)):
        robustmed("score", f"{file}.csv", "--positive", "mel", "--threshold", threshold, "--out", run)
    Path("plan.toml").write_text(PLAN)
    Path("v.json").write_text(robustmed("gate", "own", "gated", "--plan", "plan.toml", "--json").stdout)
    assert "another threshold" in refusal("report", "own", "renamed", "--gate", "v.json", "--out", "report")
    robustmed("report", "own", "gated", "--gate", "v.json", "--out", "report")

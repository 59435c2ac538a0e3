"""The gate's verdict as JUnit XML and as Markdown."""

import re
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

from robustbench_med.analysis.checks import Check, Verdict


def write_verdict(verdict: Verdict, junit: Path | None, markdown: Path | None) -> None:
    """Write the files that were asked for."""
    for path, render in ((junit, as_junit), (markdown, as_markdown)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(verdict), encoding="utf-8")


def headline(verdict: Verdict) -> str:
    checks, total = verdict.checks, len(verdict.checks)
    failed, undecided = sum(not check.passed for check in checks), sum(check.undecided for check in checks)
    if failed:
        return f"The gate failed {failed} of {total} checks" + (
            f"; {undecided} undecided." if undecided else "."
        )
    if undecided:
        return f"The gate passed, with {undecided} of its {total} checks undecided. --strict fails those."
    return f"The gate passed all {total} checks."


def as_text(verdict: Verdict) -> str:
    """The checks that failed, those that are undecided, the notes and the headline."""
    lines = [f"{c.outcome} {c.title}: {c.message}" for c in verdict.checks if c.undecided or not c.passed]
    return "\n".join([*lines, *verdict.notes, headline(verdict)])


def _one_line(text: str) -> str:
    """The text without control characters, which XML and a table's cell cannot hold."""
    return re.sub(r"[\x00-\x1f]", " ", text)


def as_junit(verdict: Verdict) -> str:
    """A test case for each check. One that is undecided but passes counts as skipped."""
    outcomes = Counter(check.outcome for check in verdict.checks)
    counts = {
        "tests": str(outcomes.total()),
        "failures": str(outcomes["FAIL"]),
        "skipped": str(outcomes["UNDECIDED"]),
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="robustmed gate")
    for check in verdict.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check.kind, name=_one_line(check.title))
        if check.undecided or not check.passed:
            ElementTree.SubElement(
                case, "skipped" if check.passed else "failure", message=_one_line(check.message)
            )
    ElementTree.SubElement(suite, "system-out").text = "\n".join(map(_one_line, verdict.notes))
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def as_markdown(verdict: Verdict) -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$!#@]", r"\\\g<0>", _one_line(value))

    def outcome(check: Check) -> str:
        return check.outcome.lower() if check.passed else "**FAIL**"

    rows = [f"| {outcome(check)} | {text(check.title)} | {text(check.message)} |" for check in verdict.checks]
    table = "\n".join(["| Result | Check | Detail |", "|---|---|---|", *rows])
    return "\n\n".join([f"## {headline(verdict)}", *map(text, verdict.notes), table]) + "\n"

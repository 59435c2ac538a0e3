"""The gate's verdict as JUnit XML and as Markdown."""

import re
from pathlib import Path
from xml.etree import ElementTree

from robustbench_med.analysis.gate import Verdict


def write_verdict(verdict: Verdict, junit: Path | None, markdown: Path | None) -> None:
    """Write the files that were asked for."""
    for path, render in ((junit, as_junit), (markdown, as_markdown)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(verdict), encoding="utf-8")


def headline(verdict: Verdict) -> str:
    failed, total = sum(not check.passed for check in verdict.checks), len(verdict.checks)
    return (
        f"The gate failed {failed} of {total} checks." if failed else f"The gate passed all {total} checks."
    )


def _one_line(text: str) -> str:
    """The text without control characters, which XML and a table's cell cannot hold."""
    return re.sub(r"[\x00-\x1f]", " ", text)


def as_junit(verdict: Verdict) -> str:
    counts = {"tests": str(len(verdict.checks)), "failures": str(sum(not c.passed for c in verdict.checks))}
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="robustmed gate")
    for check in verdict.checks:
        case = ElementTree.SubElement(suite, "testcase", classname=check.kind, name=_one_line(check.title))
        if not check.passed:
            ElementTree.SubElement(case, "failure", message=_one_line(check.message))
    ElementTree.SubElement(suite, "system-out").text = "\n".join(verdict.notes)
    return ElementTree.tostring(root, "unicode", xml_declaration=True) + "\n"


def as_markdown(verdict: Verdict) -> str:
    def text(value: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$!#@]", r"\\\g<0>", _one_line(value))

    rows = [
        f"| {'pass' if check.passed else '**FAIL**'} | {text(check.title)} | {text(check.message)} |"
        for check in sorted(verdict.checks, key=lambda check: check.passed)
    ]
    table = "\n".join(["| Result | Check | Detail |", "|---|---|---|", *rows])
    return "\n\n".join([f"## {headline(verdict)}", *map(text, verdict.notes), table]) + "\n"

"""The gate's verdict as JUnit XML and as Markdown."""

import re
from xml.etree import ElementTree

from robustbench_med.stats.gate import Verdict


def headline(verdict: Verdict) -> str:
    failed, total = sum(not check.passed for check in verdict.checks), len(verdict.checks)
    return (
        f"The gate failed {failed} of {total} checks." if failed else f"The gate passed all {total} checks."
    )


def _one_line(text: str) -> str:
    """XML cannot hold control characters, and a table's cell cannot hold a new line."""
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

"""JUnit XML, with a test suite for each device."""

from collections.abc import Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from nnhal_conformance.reports.report import Report, printable

_TAGS = {
    "failed": "failure",
    "crashed": "error",
    "hung": "error",
    "refused": "skipped",
    "skipped": "skipped",
}


def junit(reports: Sequence[Report]) -> str:
    root = Element("testsuites")
    for report in reports:
        device = printable(report.facts.device.name)
        suite = SubElement(root, "testsuite", name=device, time=f"{report.seconds:.3f}")
        for spec, result in report.summary.results:
            attributes = {"classname": f"{device}.{spec.subject}", "time": f"{result.seconds:.4f}"}
            case = SubElement(suite, "testcase", attributes, name=str(spec))
            if result.outcome in _TAGS:
                detail = SubElement(case, _TAGS[result.outcome], message=printable(result.message))
                detail.text = printable(f"{result.graph}\n{result.command}".strip())
        # A device that refuses everything must not look like one that passed.
        verdict = SubElement(suite, "testcase", classname=device, name="verdict")
        if report.shortfalls and not report.summary.faults:
            SubElement(verdict, "failure", message="; ".join(report.shortfalls))
        elif report.shortfalls:
            suite.remove(verdict)
        elif report.summary.limits:
            SubElement(verdict, "skipped", message=report.conclusion)
        suite.set("tests", str(len(suite)))
        for total, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
            suite.set(total, str(len(suite.findall(f"testcase/{tag}"))))
    return ElementTree.tostring(root, "unicode", xml_declaration=True)

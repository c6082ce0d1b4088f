"""Renders a summary's `junit.xml`, with one test case for each run or missing node.

An incomplete node is an error and not a skip, because CI systems treat a skip as a success.
"""

import io

from junitparser import Error, Failure, JUnitXml, TestCase, TestSuite

from stressgpu.fleet.report.wording import SummaryText
from stressgpu.model.fleet_summary import Node
from stressgpu.report import wording


def _xml_text(lines: list[str]) -> str:
    """Joins the lines and removes control characters, which XML forbids even when they are escaped."""
    return "\n".join(map(wording.printable, lines))


def _test_case(text: SummaryText, node: Node, name: str) -> TestCase:
    prefix = "SIMULATED " if node.simulated else ""
    case = TestCase(wording.printable(name), f"{prefix}stressgpu", node.seconds or 0)
    if node.verdict != "pass":
        reasons = text.reasons(node)
        evidence = [sentence for finding in text.findings[node.run] for sentence in finding.evidence]
        next_step = [f"Next step: {node.next_step}"] if node.next_step else []
        result_type = Error if node.verdict == "incomplete" else Failure
        result = result_type(_xml_text([": ".join([prefix + node.verdict, *reasons[:1]])]), node.verdict)
        result.text = _xml_text([*reasons, *evidence, *next_step])
        case.result = [result]
    warnings = (f"Warning: {message}" for message in text.node_warnings(node))
    case.system_out = _xml_text([f"Run: {node.run or 'none'}", *warnings, *node.notes])
    return case


def junit_xml(text: SummaryText) -> bytes:
    title = "stressgpu summary (SIMULATED)" if text.summary.simulated else "stressgpu summary"
    cases, seen = [], set()
    for node in text.summary.nodes:
        cases.append(_test_case(text, node, f"{node.node} ({node.run})" if node.node in seen else node.node))
        seen.add(node.node)
    if not cases:
        cases.append(TestCase("no run", "stressgpu", 0))
        cases[0].result = [Error(text.node_counts, "incomplete")]
    suite, document, file = TestSuite(title), JUnitXml(title), io.BytesIO()
    suite.add_testcases(cases)
    document.add_testsuite(suite)
    document.update_statistics()
    document.write(file)
    return file.getvalue() + b"\n"

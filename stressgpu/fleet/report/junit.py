"""`junit.xml`: a test for each node. One with no verdict is an error, since pipelines pass a skip."""

import io

from junitparser import Error, Failure, JUnitXml, TestCase, TestSuite

from stressgpu.fleet.report.text import SummaryText
from stressgpu.model.fleet_summary import Node
from stressgpu.report import wording


def _text(lines: list[str]) -> str:
    """XML cannot hold control characters, even escaped."""
    return "\n".join(map(wording.printable, lines))


def _case(telling: SummaryText, node: Node, name: str) -> TestCase:
    mark = "SIMULATED " * node.simulated
    case = TestCase(wording.printable(name), f"{mark}stressgpu", node.seconds or 0)
    if node.verdict != "pass":
        why = telling.why(node)
        evidence = [sentence for finding in telling.findings[node.run] for sentence in finding.evidence]
        kind = Error if node.verdict == "incomplete" else Failure
        result = kind(_text([": ".join([f"{mark}{node.verdict}", *why[:1]])]), node.verdict)
        result.text = _text([*why, *evidence, *([f"Next: {node.next_step}"] if node.next_step else [])])
        case.result = [result]
    warnings = (f"Warning: {message}" for message in telling.warnings_of(node))
    case.system_out = _text([f"Run: {node.run or 'none'}", *warnings, *node.notes])
    return case


def junit(telling: SummaryText) -> bytes:
    title = "stressgpu summary" + " (SIMULATED)" * telling.summary.simulated
    cases, seen = [], set()
    for node in telling.summary.nodes:
        cases.append(_case(telling, node, f"{node.node} ({node.run})" if node.node in seen else node.node))
        seen.add(node.node)
    if not cases:
        cases.append(TestCase("no run", "stressgpu", 0))
        cases[0].result = [Error(telling.meaning, "incomplete")]
    suite, document, file = TestSuite(title), JUnitXml(title), io.BytesIO()
    suite.add_testcases(cases)
    document.add_testsuite(suite)
    document.update_statistics()
    document.write(file)
    return file.getvalue() + b"\n"

"""Recognises what stressgpu wrote. Its advice names errors that never happened, so it cannot be explained."""

import re

_COMMAND = r"stressgpu (?:burn|doctor|repro|explain|selftest): (?:SIMULATED )?[A-Z]{3}"
_MARKS = {
    "journal": r'"event": ?"(?:run|trial)-(?:started|ended)",\s*"time"',
    "report": (
        rf"(?:# |<title>){_COMMAND}|"
        r'"verdict": ?"\w+",\s*"simulated": ?(?:true|false)|'
        r'"simulated": ?(?:true|false),.{0,9000}?"verdict": ?"|'
        # Its summary in a terminal. That of a real pass names no error, and may well precede a job's log.
        r"\b(?:HARDWARE|SOFTWARE|INCONCLUSIVE|INCOMPLETE|SIMULATED PASS)(?: after [\d.]+ (?:s|min|h))?: "
        r"(?:the (?:text|evidence|software|hardware)|no fault (?:seen|was found))|PROVOKED on purpose|"
        r"\b(?:FAIL|DIAGNOSIS) \((?:hardware|software|cause not determined)\)"
        r"(?: after [\d.]+ (?:s|min|h))?: the (?:text|evidence)"
    ),
}


def kind_of(start: str) -> str | None:
    return next((kind for kind, mark in _MARKS.items() if re.search(mark, start, re.DOTALL)), None)

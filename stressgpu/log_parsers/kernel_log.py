"""Finds GPU and hardware trouble in a kernel log: /dev/kmsg records, dmesg, journalctl or syslog."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from stressgpu.model.installation import KernelMessage, MessageKind

_MOST_OF_A_KIND = 64
_LONGEST_READ, _LONGEST_KEPT = 2000, 240

_AT = r"(?P<at>\b[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-9a-f])?"
_PORT = r"(?:\b[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]: )?"
_RECEIVED = r"AER: (?:Multiple )?(?:Un)?correct\w+ (?:\([\w-]+\) )?error (?:message )?received"
# The first that fits decides. Each begins where the kernel's own words do, after any time and host name.
_SOURCES: tuple[tuple[MessageKind, str], ...] = (
    ("xid", rf"(?:NVRM: )?\bXid \((?:PCI:)?{_AT}[^)]*\): ?(?P<xid>\d{{1,4}})\b"),
    ("xid", r"NVRM: Xid(?: \([^)]*\))?:? (?P<xid>\d{1,4})\b"),
    ("off-the-bus", rf"NVRM: (?=.*fallen off the bus)(?:.*?{_AT})?"),
    ("init-failed", rf"NVRM: (?:GPU {_AT}: )?RmInitAdapter failed"),
    ("init-failed", rf"NVRM: (?:GPU {_AT}: )?rm_init_adapter failed"),
    ("api-mismatch", r"NVRM: API mismatch"),
    ("pcie-error", rf"(?:{_AT}: )?(?:AER: )?PCIe Bus Error: severity"),
    ("pcie-error", rf"{_PORT}{_RECEIVED}(?::| from) {_AT}"),
    ("pcie-error", rf"(?:{_AT}: )?{_RECEIVED}"),
    ("pcie-error", rf"{_AT}: (?:AER: )?aer_status: 0x0*[1-9a-f]"),
    ("pcie-error", r"\[Hardware Error\]: section_type: PCIe error"),
    ("machine-check", r"(?:mce: )?\[Hardware Error\]: Machine check events logged"),
    ("machine-check", r"(?:mce: )?(?:\[Hardware Error\]: )?CPU \d+: Machine Check(?: \w+)?: \w+ Bank"),
    ("machine-check", r"\[Hardware Error\]: (?:Corrected|Uncorrected|Deferred|System Fatal)\b.*error"),
    ("machine-check", r"\[Hardware Error\]: section_type: (?:memory|\w+ processor) error"),
    ("machine-check", r"EDAC (?:\w+ )?MC\d+: (?:[1-9]\d* )?[CU]E\b"),
    ("machine-check", r"mce: Uncorrected hardware memory error|Kernel panic - not syncing: .*machine check"),
)
_PATTERNS = [(kind, re.compile(source, re.IGNORECASE)) for kind, source in _SOURCES]
# Nearly every line of a log is about something else, and this is far quicker than the patterns.
_OF_INTEREST = re.compile(r"nvrm|xid|aer|bus\s+error|hardware\s+error|machine\s+check|edac|mce:")
# sudo, the audit log and the boot banner quote commands, which may hold anything.
_QUOTES_A_COMMAND = re.compile(r"COMMAND=|proctitle=|cmdline=|[Cc]ommand line:|\bCMD \(")
# Colours, and a line break as /dev/kmsg and rsyslog write it.
_COLOUR, _BREAK = re.compile(r"\x1b\[[\d;]*m"), re.compile(r"\\x0a|#012")
_CONTINUES = re.compile(
    r"NVRM: ((?:\(PCI ID|fallen off the bus|has the version|this kernel module|the version).*)"
)
_UNFINISHED = re.compile(r"NVRM: (?:API mismatch|The NVIDIA GPU)")
# A process can put its arguments in its name.
_ARGUMENTS = re.compile(r"(\bname=[^\s,]*)[^,]*|(client '[^\s']*)[^']*")
_CORRECTED = re.compile(r"\bcorrect(?:ed|able)\b", re.IGNORECASE)


def _statements(lines: Iterable[str]) -> Iterator[str]:
    """The lines that may matter, with the driver's sentences of several lines joined."""
    held = ""
    for line in lines:
        line = line[:_LONGEST_READ]
        if not _OF_INTEREST.search(line.lower()) or _QUOTES_A_COMMAND.search(line):
            continue
        for part in _BREAK.split(_COLOUR.sub("", line)):
            text = " ".join(part.split())
            if not text.isprintable():
                text = "".join(filter(str.isprintable, text))
            if (rest := _CONTINUES.search(text)) and _UNFINISHED.search(held):
                held = f"{held} {rest[1]}"[:_LONGEST_READ]
            else:
                yield held
                held = text
    yield held


def _address(text: str) -> str:
    domain, rest = text.lower().split(":", 1)
    return f"{int(domain, 16):04x}:{rest}"


def _read(statement: str) -> tuple[int, KernelMessage] | None:
    """Which pattern fits, and what it finds."""
    for number, (kind, pattern) in enumerate(_PATTERNS):
        if found := pattern.search(statement):
            fields, line = found.groupdict(), _ARGUMENTS.sub(r"\1\2", statement[found.start() :])
            return number, KernelMessage(
                kind=kind,
                line=line[:_LONGEST_KEPT],
                xid=int(fields["xid"]) if "xid" in fields else None,
                pci_address=_address(fields["at"]) if fields.get("at") else None,
                corrected=kind == "pcie-error" and bool(_CORRECTED.search(line)),
            )
    return None


def messages(lines: Iterable[str]) -> tuple[KernelMessage, ...]:
    """In order of first appearance, with repeats of a kind, Xid and address merged."""
    merged: dict[tuple[str, int | None, str | None], tuple[KernelMessage, Counter[int]]] = {}
    kinds: Counter[str] = Counter()
    for pattern, message in filter(None, map(_read, filter(None, _statements(lines)))):
        key = message.kind, message.xid, message.pci_address
        if key not in merged:
            kinds[message.kind] += 1
            if kinds[message.kind] > _MOST_OF_A_KIND:
                continue
        earlier, counts = merged.get(key, (message, Counter()))
        counts[pattern] += 1
        # One event prints several kinds of line, so the commonest kind counts the events.
        count, corrected = max(counts.values()), earlier.corrected and message.corrected
        merged[key] = replace(message, count=count, corrected=corrected), counts
    return tuple(message for message, _ in merged.values())

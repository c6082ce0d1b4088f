"""Packs the bundle. Its reports are judged afresh from masked events, so no name can reach them."""

import hashlib
import io
import itertools
import textwrap
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from stressgpu.diagnose.evidence import Evidence
from stressgpu.diagnose.verdict import build_report
from stressgpu.model.events import Event, TelemetrySample, WorkDone
from stressgpu.model.report import Report
from stressgpu.model.run_origin import Origin
from stressgpu.readers.journal import JOURNAL
from stressgpu.report.bundle.event_masking import Mask, texts_in
from stressgpu.report.bundle.journal_downsampling import thinned, thinnings
from stressgpu.report.bundle.logs import HEADING, KERNEL_LOG, NVIDIA_SMI, excerpt
from stressgpu.report.bundle.text_masking import Names
from stressgpu.report.files import render

MOST_BYTES = 19 * 10**6  # with the list of contents and the checksums, still under 20 MB
_JOURNAL_SHARE = 0.6
_MOST_FILES, _MOST_LOGS = 1000, 40
_BYTES_OF_LOGS, _SMALLEST_EXCERPT = 40 * 10**6, 4096  # before packing
_LINES_AT_ONCE = 4096
_MASKED = (
    "User names, home folders, host names, serial numbers and whatever looked like a secret have become "
    "USER, HOST, SERIAL and SECRET. Only variables that bear on CUDA are here, and no other process's "
    "command line. GPU UUIDs and the rest of each path are kept, so look it over before you post it."
)
BUG_REPORT_HINT = (
    "NVIDIA also asks for the output of `sudo nvidia-bug-report.sh`, run soon after the fault. That is "
    "private, so it is never in the bundle: send it to NVIDIA alone."
)


@dataclass(frozen=True)
class Run:
    events: Callable[[], Iterable[Event]]  # from the start, each time
    journal_bytes: int
    evidence: Evidence  # of all those events
    logs: Mapping[str, Path]


class _Archive:
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        self.zip = zipfile.ZipFile(self.buffer, "w")
        self.sums: dict[str, str] = {}
        self.cuts: list[str] = []

    def entry(self, name: str) -> zipfile.ZipInfo:
        """With no owner, and no time of its own."""
        entry = zipfile.ZipInfo(name)
        entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o100644 << 16
        return entry

    def has_room(self, content: bytes, share: float = 1.0) -> bool:
        room = share * (MOST_BYTES - self.buffer.tell())
        return len(self.sums) < _MOST_FILES and (len(content) < room or len(zlib.compress(content)) < room)

    def add(self, name: str, content: bytes) -> None:
        self.zip.writestr(self.entry(name), content)
        self.sums[name] = hashlib.sha256(content).hexdigest()


def _with_journal(lines: Iterable[Event], whole: Evidence) -> tuple[_Archive | None, Evidence]:
    """Gives no archive if the journal would take too much of it."""
    archive, evidence, digest = _Archive(), Evidence(), hashlib.sha256()
    encoder, remaining, fits = msgspec.json.Encoder(), iter(lines), True
    with archive.zip.open(archive.entry(JOURNAL), "w") as file:
        while some := list(itertools.islice(remaining, _LINES_AT_ONCE)):
            for event in some:
                if type(event) is not TelemetrySample and type(event) is not WorkDone:
                    evidence.add(event)
            if fits := archive.buffer.tell() < _JOURNAL_SHARE * MOST_BYTES:
                digest.update(text := encoder.encode_lines(some))
                file.write(text)
    evidence.add(whole.totals())
    archive.sums[JOURNAL] = digest.hexdigest()
    if fits and archive.buffer.tell() < _JOURNAL_SHARE * MOST_BYTES:
        return archive, evidence
    archive.zip.close()
    return None, evidence


def _begin(run: Run, mask: Mask) -> tuple[_Archive, Evidence]:
    for thinning in thinnings(run.journal_bytes):
        lines = map(mask, thinned(run.events(), thinning, run.evidence))
        archive, evidence = _with_journal(lines, run.evidence)
        if archive:
            archive.cuts += filter(None, [thinning.remark])
            return archive, evidence
    archive = _Archive()
    archive.cuts.append(f"{JOURNAL} is left out: even without its readings it is too large.")
    return archive, evidence


def _add_log(archive: _Archive, name: str, path: Path, names: Names, logs_left: int, most_bytes: int) -> None:
    while most_bytes >= _SMALLEST_EXCERPT:
        try:
            text, cut = excerpt(path, most_bytes)
        except OSError as error:
            archive.cuts.append(f"{name} is left out: {error.strerror}.")
            return
        # A user may be called Ran, and the heading must still be known when this is bundled again.
        kept = heading.end() if (heading := HEADING.match(text)) else 0
        content = (text[:kept] + "\n".join(map(names.mask, text[kept:].split("\n")))).encode()
        if archive.has_room(content, 1 / logs_left):
            archive.add(name, content)
            archive.cuts += [f"{name} has {cut:,} bytes cut from its middle."] * (cut > 0)
            return
        most_bytes = min(most_bytes, len(content)) // 3
    archive.cuts.append(f"{name} is left out, for want of room.")


def _add_logs(archive: _Archive, logs: Mapping[str, Path], names: Names) -> None:
    chosen = list(logs.items())[:_MOST_LOGS]
    most_bytes = _BYTES_OF_LOGS // max(1, len(logs.keys() - {NVIDIA_SMI, KERNEL_LOG}))
    for number, (name, path) in enumerate(chosen):
        masked = f"logs/{names.mask(name.encode(errors='replace').decode().removeprefix('logs/'))}"
        _add_log(
            archive, masked, path, names, len(chosen) - number, max(most_bytes, _BYTES_OF_LOGS // _MOST_LOGS)
        )
    if len(logs) > len(chosen):
        archive.cuts.append(f"{len(logs) - len(chosen)} more cuDNN logs are left out.")


def _conclusion(report: Report) -> str:
    causes = ", ".join(dict.fromkeys(finding.cause for finding in report.findings))
    return report.verdict + (f" ({causes})" if causes else "")


def _read_me(report: Report, masked: Report, archive: _Archive) -> bytes:
    mark = "SIMULATED " if report.simulated else ""
    absent = [name for name in (NVIDIA_SMI, KERNEL_LOG) if name not in archive.sums]
    why = "no real GPU took part" if report.simulated else "not captured by stressgpu on the run's machine"
    paragraphs = [
        f"A {mark}run of `stressgpu {report.command}`, whose verdict was {_conclusion(report)}.",
        *(["Masking hid a clue, so the reports here differ."] * (_conclusion(masked) != _conclusion(report))),
        "Start with report.html or report.md. `stressgpu report .` rebuilds them from journal.jsonl, "
        "`stressgpu repro .` runs the failing cases again, and `sha256sum -c SHA256SUMS` checks every file.",
        _MASKED,
        *([f"There is no {' or '.join(absent)}: {why}."] if absent else []),
        *(archive.cuts or ["Nothing was cut to make it fit."]),
        BUG_REPORT_HINT,
    ]
    wrapped = (textwrap.fill(paragraph, 100, break_on_hyphens=False) for paragraph in paragraphs)
    return ("\n\n".join(wrapped) + "\n").encode()


def _names(run: Run, report: Report, maker: Origin) -> Names:
    evidence = run.evidence
    origins = [origin for origin in (evidence.started.origin, maker) if origin]
    if (cache := evidence.installation.cache) and cache.owner:
        origins.append(Origin(users=(cache.owner,)))
    serials = [gpu.serial for gpu in evidence.survey.gpus if gpu.serial]
    texts = texts_in((report, evidence.survey, evidence.installation, evidence.text))
    return Names(origins, serials, dict.fromkeys(texts))


def bundle(run: Run, maker: Origin) -> bytes:
    """`maker` is whoever makes the bundle, who need not be the one who made the run."""
    unmasked = build_report(run.evidence)
    names = _names(run, unmasked, maker)
    archive, evidence = _begin(run, Mask(names))
    report, left_out = build_report(evidence), 0
    for name, content in render(report, run.evidence.timeline).items():
        if archive.has_room(content):
            archive.add(name, content)
        elif "/" in name:
            left_out += 1
        else:
            archive.cuts.append(f"{name} is left out, for want of room.")
    if left_out:
        archive.cuts.append(f"{left_out} cases and reproducers are left out, for want of room.")
    _add_logs(archive, run.logs, names)
    archive.add("README.txt", _read_me(unmasked, report, archive))
    archive.add(
        "SHA256SUMS", "".join(f"{digest}  {name}\n" for name, digest in archive.sums.items()).encode()
    )
    archive.zip.close()
    return archive.buffer.getvalue()

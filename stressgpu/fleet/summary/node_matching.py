"""Which node each run is of, which runs count, and which nodes have none."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stressgpu.fleet.summary.run_digest import NEVER_RAN, NodeRun, Read, short
from stressgpu.model.fleet_summary import SetAside


def _read(runs: Sequence[NodeRun]) -> Iterator[Read]:
    return ((run, run.digest) for run in runs if run.digest)


def _without_copies(runs: Sequence[NodeRun], expected: set[str], aside: list[SetAside]) -> list[NodeRun]:
    """A copy under another node's name must not answer for that node."""

    def worth(read: Read) -> tuple[object, ...]:
        run, digest = read
        at_home = bool(run.job and run.job.node in digest.hosts) or run.folder_name in digest.hosts
        return digest.shows_a_fault, digest.seconds, at_home, run.job is not None, run.folder_name in expected

    first: dict[object, NodeRun] = {}
    copies = set()
    for run, digest in sorted(_read(runs), key=worth, reverse=True):
        identity = digest.started.time, digest.started.seed, digest.hosts, digest.uuids
        if (original := first.setdefault(identity, run)) is run:
            continue
        if run.job and run.job.node != (original.job.node if original.job else original.folder_name):
            run.digest, run.page = None, None
            run.problem = f"Its folder holds a copy of the run in {original.path}"
        else:
            aside.append(SetAside(str(run.path), f"It is the same run as {original.path}."))
            copies.add(id(run))
    return [run for run in runs if id(run) not in copies]


def _as_asked(name: str, asked: set[str], short_names: dict[str, str]) -> str | None:
    """A host may have a domain in just one of the two."""
    return name if name in asked else short(name) if short(name) in asked else short_names.get(name)


def _name_as_asked(runs: Sequence[NodeRun], asked: set[str]) -> list[NodeRun]:
    """As `fleet` or `--expect-nodes` knows them. Gives the nodes whose job burnt another node instead."""
    untested = []
    short_names = {short(name): name for name in sorted(asked)}
    for run in runs:
        names = run.digest.hosts if run.digest else ()
        own = next(filter(None, (_as_asked(name, asked, short_names) for name in names)), None)
        run.node = run.job.node if run.job else own or _as_asked(run.folder_name, asked, short_names) or ""
        if not (run.node and names and run.digest) or run.simulated or run.digest.ran_on(run.node):
            continue
        if own:
            untested.append(NodeRun(None, "", node=run.node, doubts=[f"Its job's burn ran on {own}."]))
            run.node, run.job = own, None
        else:
            named = "" if run.job else "is named after its folder, and "
            run.notes.append(f"It {named}ran on a host called {run.digest.hosts[-1]}.")
    return untested


def _name_by_host(runs: Sequence[NodeRun]) -> None:
    """Simulated runs, or machines that are all called localhost, are told apart by their folders."""
    by_host, by_folder = defaultdict(list), defaultdict(list)
    for run in runs:
        by_host[run.digest.host if run.digest else None].append(run)
    for host, alike in by_host.items():
        cards = [digest.uuids for _, digest in _read(alike) if digest.uuids]
        rehearsed = all(run.simulated and not digest.hosts[1:] for run, digest in _read(alike))
        apart = len(alike) > 1 and (rehearsed or bool(cards and not frozenset.intersection(*cards)))
        for run in alike:
            if host and not apart:
                run.node = host
            else:
                by_folder[run.folder_name].append(run)
    for name, alike in by_folder.items():
        for run in alike:
            run.node = str(run.path) if alike[1:] or not name else name


def _match_by_gpus(runs: Sequence[NodeRun], asked: set[str]) -> None:
    """A container has a new host name each time. And a launcher may send every burn to one machine."""
    by_cards = defaultdict(list)
    for run, digest in _read(runs):
        if digest.uuids and not run.simulated:  # every simulated machine has the same UUIDs
            by_cards[digest.uuids].append(run)
    for alike in by_cards.values():
        names = list(dict.fromkeys(run.node for run in alike if run.node in asked))
        latest = max(alike, key=lambda run: run.time).node
        for run in alike:
            if run.node not in asked:
                run.node = names[0] if names else latest
            elif other := next((name for name in names if name != run.node), None):
                run.doubts.append(f"It tested the same GPUs as {other}, so one of the two was not tested.")


def _without_superseded(runs: Sequence[NodeRun], aside: list[SetAside]) -> list[NodeRun]:
    """Only what tested nothing gives way to a burn. A fault stands, whatever a later run says."""
    latest: dict[str, float] = {}
    for run, digest in _read(runs):
        if digest.is_burn:
            latest[run.node] = max(run.time, latest.get(run.node, 0))
    kept = []
    for run in runs:
        found, burnt = run.digest, latest.get(run.node)
        idle = not (found or run.problem) and run.job and run.job.state in NEVER_RAN
        if burnt and found and not (found.is_burn or found.shows_a_fault or run.problem or not found.ended):
            aside.append(SetAside(str(run.path), f"It is of `{found.started.command}`, and not a burn."))
        elif burnt and idle and burnt > run.time:
            aside.append(SetAside(str(run.path), f"No burn ran there, and {run.node} has had one since."))
        else:
            kept.append(run)
    return kept


def roll_call(given: Sequence[NodeRun], expected: Sequence[str], aside: list[SetAside]) -> list[NodeRun]:
    """Names the runs. Adds one with nothing in it for each node that is missed."""
    wanted = set(expected)
    runs = _without_copies(given, wanted, aside)
    asked = wanted | {run.job.node for run in runs if run.job}
    runs += _name_as_asked(runs, asked)
    _name_by_host([run for run in runs if not run.node])
    _match_by_gpus(runs, asked)
    runs = _without_superseded(runs, aside)
    for run in runs:
        if expected and run.digest and run.node not in asked:
            run.notes.append("It is not among the expected nodes.")
    present = {run.node for run in runs}
    return runs + [NodeRun(None, "", node=name) for name in expected if name not in present]

"""Decides which node each run belongs to, which runs are excluded, and which nodes have no run."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stressgpu.fleet.summary.run_digest import NodeRun, RunWithDigest, without_domain
from stressgpu.model.fleet_jobs import NEVER_RAN_STATES
from stressgpu.model.fleet_summary import ExcludedRun


def _with_digests(runs: Sequence[NodeRun]) -> Iterator[RunWithDigest]:
    return ((run, run.digest) for run in runs if run.digest)


def _remove_copies(runs: Sequence[NodeRun], expected: set[str], excluded: list[ExcludedRun]) -> list[NodeRun]:
    """Keeps one copy of each run, so that a copy under another node's name cannot make that node pass."""

    def preference(pair: RunWithDigest) -> tuple[object, ...]:
        run, digest = pair
        hosts = digest.host_names
        named_after_host = bool(run.job and run.job.node in hosts) or run.folder_name in hosts
        is_expected = run.folder_name in expected
        return digest.shows_a_fault, digest.seconds, named_after_host, run.job is not None, is_expected

    originals: dict[object, NodeRun] = {}
    copies = set()
    for run, digest in sorted(_with_digests(runs), key=preference, reverse=True):
        identity = digest.started.time, digest.started.seed, digest.host_names, digest.gpu_uuids
        if (original := originals.setdefault(identity, run)) is run:
            continue
        if run.job and run.job.node != (original.job.node if original.job else original.folder_name):
            run.digest, run.page = None, None
            run.problem = f"This node's folder contains a copy of the run in {original.path}"
        else:
            excluded.append(ExcludedRun(str(run.path), f"This is the same run as {original.path}."))
            copies.add(id(run))
    return [run for run in runs if id(run) not in copies]


def _match_requested_nodes(runs: Sequence[NodeRun], requested: set[str]) -> list[NodeRun]:
    """Assigns runs to the nodes that `fleet` or `--expect-nodes` named.

    Returns an empty run for each node whose job ran its burn on a different node.
    """
    by_short_name = {without_domain(name): name for name in sorted(requested)}

    def requested_name(name: str) -> str | None:
        """Only one of the two names may include a domain."""
        short = without_domain(name)
        return name if name in requested else short if short in requested else by_short_name.get(name)

    untested = []
    for run in runs:
        hosts = run.digest.host_names if run.digest else ()
        actual_node = next(filter(None, map(requested_name, hosts)), None)
        run.node = run.job.node if run.job else actual_node or requested_name(run.folder_name) or ""
        if not (run.node and hosts and run.digest) or run.simulated or run.digest.ran_on(run.node):
            continue
        if actual_node:
            problem = f"The burn for this node ran on {actual_node} instead."
            untested.append(NodeRun(None, "", node=run.node, identity_problems=[problem]))
            run.node, run.job = actual_node, None
        else:
            source = "" if run.job else " The node name was taken from the run's folder."
            run.notes.append(f"The run's host name was {hosts[-1]}.{source}")
    return untested


def _name_after_host_or_folder(runs: Sequence[NodeRun]) -> None:
    """Names each run's node after its host, or after its folder if different machines share a host name.

    That happens with simulated runs, and with machines that are all called localhost.
    """
    by_host, by_folder = defaultdict(list), defaultdict(list)
    for run in runs:
        by_host[run.digest.host if run.digest else None].append(run)
    for host, group in by_host.items():
        gpu_sets = [digest.gpu_uuids for _, digest in _with_digests(group) if digest.gpu_uuids]
        no_common_gpu = bool(gpu_sets and not frozenset.intersection(*gpu_sets))
        simulated = all(run.simulated and not digest.host_names[1:] for run, digest in _with_digests(group))
        different_machines = len(group) > 1 and (simulated or no_common_gpu)
        for run in group:
            if host and not different_machines:
                run.node = host
            else:
                by_folder[run.folder_name].append(run)
    for name, group in by_folder.items():
        for run in group:
            run.node = str(run.path) if len(group) > 1 or not name else name


def _match_by_gpus(runs: Sequence[NodeRun], requested: set[str]) -> None:
    """Treats runs that tested the same GPUs as runs of the same machine.

    A container gets a new host name each time, and a launcher could send every burn to the same machine.
    """
    by_gpus = defaultdict(list)
    for run, digest in _with_digests(runs):
        if digest.gpu_uuids and not run.simulated:  # all simulated machines have the same UUIDs
            by_gpus[digest.gpu_uuids].append(run)
    for group in by_gpus.values():
        names = list(dict.fromkeys(run.node for run in group if run.node in requested))
        latest_name = max(group, key=lambda run: run.start_time).node
        for run in group:
            if run.node not in requested:
                run.node = names[0] if names else latest_name
            elif other := next((name for name in names if name != run.node), None):
                run.identity_problems.append(
                    f"This run tested the same GPUs as {other}, so one of the two nodes was not tested."
                )


def _remove_superseded(runs: Sequence[NodeRun], excluded: list[ExcludedRun]) -> list[NodeRun]:
    """Excludes the runs that tested nothing, if their node also has a burn. A fault is never excluded."""
    latest_burn: dict[str, float] = {}
    for run, digest in _with_digests(runs):
        if digest.is_burn:
            latest_burn[run.node] = max(run.start_time, latest_burn.get(run.node, 0))
    kept = []
    for run in runs:
        found, burn_time = run.digest, latest_burn.get(run.node)
        job_never_ran = not (found or run.problem) and run.job and run.job.state in NEVER_RAN_STATES
        if (
            burn_time
            and found
            and found.how_ended
            and not (found.is_burn or found.shows_a_fault or run.problem)
        ):
            reason = f"This is a run of `{found.started.command}`, not a burn."
            excluded.append(ExcludedRun(str(run.path), reason))
        elif burn_time and job_never_ran and burn_time > run.start_time:
            reason = f"This job never ran, and there is a later burn of {run.node}."
            excluded.append(ExcludedRun(str(run.path), reason))
        else:
            kept.append(run)
    return kept


def match_runs_to_nodes(
    given: Sequence[NodeRun], expected: Sequence[str], excluded: list[ExcludedRun]
) -> list[NodeRun]:
    """Returns the runs that count, with `node` set, plus an empty run for each expected node that has none.

    The runs that do not count are appended to `excluded`.
    """
    runs = _remove_copies(given, set(expected), excluded)
    requested = {*expected, *(run.job.node for run in runs if run.job)}
    runs += _match_requested_nodes(runs, requested)
    _name_after_host_or_folder([run for run in runs if not run.node])
    _match_by_gpus(runs, requested)
    runs = _remove_superseded(runs, excluded)
    for run in runs:
        if expected and run.digest and run.node not in requested:
            run.notes.append("This node is not listed in --expect-nodes.")
    present = {run.node for run in runs}
    return runs + [NodeRun(None, "", node=name) for name in expected if name not in present]

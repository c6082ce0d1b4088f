"""`fleet --dry-run`: the commands that would submit the jobs."""

import shlex

from rich.console import Console

from stressgpu.fleet.jobs.plan import FleetPlan
from stressgpu.fleet.node_lists import fold
from stressgpu.report.console import print_plain


def dry_run_commands(plan: FleetPlan, console: Console) -> list[str]:
    """Returns the shell commands that submit the jobs, and prints advice on using them to `console`."""
    commands, unavailable = plan.scheduler.dry_run(plan.nodes)
    print_plain(console, f"{plan.message_prefix}DRY RUN: nothing was submitted or written.")
    if unavailable:
        print_plain(console, f"fleet would skip these nodes, which accept no jobs now: {fold(unavailable)}")
    report = plan.report_command("--expect-nodes", fold(plan.nodes))
    print_plain(console, f"If you run the commands below yourself, summarise the results with: {report}")
    return [shlex.join(command) for command in commands]

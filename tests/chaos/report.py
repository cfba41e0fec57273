"""Runs and checks one topology for the command line, and prints its report."""

import shutil
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.chaos.chaos_run import ChaosRun
from tests.chaos.checker import find_violations


def run_topology(topology_name, fault_weights, seed, min_grant_count, min_fault_count, inject_bug):
    """Run one topology, print its results, and return its grant, fault and violation counts."""
    output_directory = Path(tempfile.mkdtemp(prefix=f"chaos-{topology_name}-"))
    run = ChaosRun(topology_name, output_directory, inject_bug)
    started_at = time.monotonic()

    def report_fault(fault):
        with (output_directory / "faults").open("a") as fault_log:
            print(*fault, time.monotonic(), run.grant_count, file=fault_log)
        if sys.stdout.isatty():
            print(f"{topology_name}: {run.grant_count:,} grants, {fault.name}\033[K", end="\r")

    history = run.record_history(
        fault_weights, seed, min_grant_count, min_fault_count, report_fault
    )
    violations_by_rule = find_violations(history)
    counts = {
        "grants": len(history.grants),
        "faults": len(history.faults),
        "violations": sum(map(len, violations_by_rule.values())),
    }
    lines = [
        f"{topology_name}: {format_counts(counts)} in {time.monotonic() - started_at:.0f} s",
        f"  grants: {format_counts(Counter(grant.workload for grant in history.grants))}",
        f"  faults: {format_counts(Counter(fault.name for fault in history.faults))}",
    ]
    for rule_name, violations in violations_by_rule.items():
        lines.append(f"  {len(violations):,} violations of {rule_name}:")
        lines += [f"    {violation}" for violation in violations[:5]]
    if violations_by_rule:
        lines.append(f"  The history and the workers' logs are in {output_directory}")
    else:
        shutil.rmtree(output_directory)
    # One write keeps the reports of concurrent topologies separate.
    print("\n".join(lines), flush=True)
    return counts


def format_counts(counts):
    return ", ".join(f"{count:,} {label}" for label, count in counts.items())

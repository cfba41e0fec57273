"""Injects faults while workers use every kind of lock, then checks the recorded history."""

import argparse
import math
import multiprocessing
import random
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.chaos.bugs import disable_continuity
from tests.chaos.deployments import TOPOLOGY_CLASSES
from tests.chaos.faults import FAULT_WEIGHTS_BY_TOPOLOGY
from tests.chaos.report import format_counts, run_topology

# Most of a fault is waiting, so jobs can outnumber the cores. On two cores, more jobs than this
# make the waits for contended locks approach the progress timeout.
DEFAULT_JOB_COUNT = 3


def main():
    """Run each selected topology. Return 1 if there was a violation or no grant, otherwise 0."""
    arguments = _parse_arguments()
    weights_by_topology = {
        topology_name: fault_weights
        for topology_name in arguments.topology
        if (fault_weights := _select_faults(topology_name, arguments.only))
    }
    topology_count = len(weights_by_topology)
    print(f"seed {arguments.seed}", flush=True)
    totals = Counter(grants=0, faults=0, violations=0)
    # Each topology has its own process, because its proxies would otherwise compete for one GIL.
    with ProcessPoolExecutor(arguments.jobs, multiprocessing.get_context("spawn")) as executor:
        futures = [
            executor.submit(
                run_topology,
                topology_name,
                fault_weights,
                arguments.seed,
                # Replication and proxies make grants slower, so this is a quarter of an even share.
                arguments.grants // (4 * topology_count),
                math.ceil(arguments.faults / topology_count),
                arguments.inject_bug,
            )
            for topology_name, fault_weights in weights_by_topology.items()
        ]
        for future in futures:
            totals.update(future.result())
    missing_grant_count = arguments.grants - totals["grants"]
    if weights_by_topology and missing_grant_count > 0 and not totals["violations"]:
        # The last topology, which by default has no replicas, produces the rest of the total.
        topology_name, fault_weights = weights_by_topology.popitem()
        seed, inject_bug = arguments.seed + 1, arguments.inject_bug
        totals.update(
            run_topology(topology_name, fault_weights, seed, missing_grant_count, 0, inject_bug)
        )
    print("total:", format_counts(totals))
    return 1 if totals["violations"] or not totals["grants"] else 0


def _select_faults(topology_name, fault_names):
    """Return the topology's fault weights, restricted to `fault_names` if any are given."""
    return {
        fault: max(weight, 1) if fault_names else weight
        for fault, weight in FAULT_WEIGHTS_BY_TOPOLOGY[topology_name].items()
        if not fault_names or fault.__name__ in fault_names
    }


def _parse_arguments():
    fault_names = sorted(
        {fault.__name__ for weights in FAULT_WEIGHTS_BY_TOPOLOGY.values() for fault in weights}
    )
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument(
        "--seed",
        type=int,
        default=random.randrange(10**6),
        help="random seed of the fault schedule",
    )
    parser.add_argument(
        "--topology",
        nargs="+",
        choices=TOPOLOGY_CLASSES,
        default=list(TOPOLOGY_CLASSES),
        help="topologies to run; default: all",
    )
    parser.add_argument(
        "--grants",
        type=int,
        default=1_000_000,
        help="minimum total number of grants; default: %(default)s",
    )
    parser.add_argument(
        "--faults",
        type=int,
        default=500,
        help="minimum total number of faults; default: %(default)s",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        choices=fault_names,
        metavar="FAULT",
        help=f"inject only these faults, chosen from: {', '.join(fault_names)}",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=DEFAULT_JOB_COUNT,
        help="number of topologies that run concurrently; default: %(default)s",
    )
    parser.add_argument(
        "--disable-continuity",
        dest="inject_bug",
        action="store_const",
        const=disable_continuity,
        help="patch the workers to have no recovery period, proof of loss or guarded scripts; "
        "the run must then find a violation",
    )
    return parser.parse_args()


if __name__ == "__main__":
    sys.exit(main())

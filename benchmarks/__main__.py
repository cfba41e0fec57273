"""Prints the tables of docs/performance.md and draws its chart."""

import argparse

from benchmarks import chart, comparisons, scale, self_comparisons, templates
from tests.support import Standalone

CHARTED_SECTIONS = {
    "uncontended": comparisons.compare_uncontended,
    "contended": comparisons.compare_contended,
    "asyncio": comparisons.compare_asyncio,
}
COMPARISON_SECTIONS = CHARTED_SECTIONS | {
    "distant": comparisons.compare_with_latency,
    "one-core": comparisons.compare_on_one_core,
    "topologies": comparisons.compare_topologies,
    "kinds": self_comparisons.compare_lock_kinds,
    "queues": self_comparisons.compare_queue_lengths,
    "listeners": self_comparisons.compare_listeners,
    "templates": templates.compare_templates,
}
# Each of these sections prints a separate table, with the given column headers.
TABLE_SECTIONS = {
    "scale": (scale.measure_scaling, ("Work", "N", "10 N")),
    "surroundings": (scale.measure_process_overhead, ("Work", "Ours", "redis-py")),
}


def print_cells(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*cells):
    print()
    print_cells(*cells)
    print_cells("---", *["--:"] * (len(cells) - 1))


def print_comparison(row):
    def format_number(number):
        return f"{number:,.0f}" if number >= 100 else f"{number:.1f}"

    target_cell = ""
    if row.target:
        target_cell = f"{row.target:.2g}x, {'met' if row.ratio >= row.target else '**missed**'}"
    baseline_cell = f"{format_number(row.baseline_value)} ({row.baseline_name})"
    print_cells(
        row.label,
        f"{format_number(row.value)} {row.unit}",
        baseline_cell,
        f"{row.ratio:.2f}x",
        target_cell,
    )


def main():
    all_sections = [*COMPARISON_SECTIONS, *TABLE_SECTIONS]
    parser = argparse.ArgumentParser(prog="make bench ARGS=...")
    parser.add_argument(
        "sections", nargs="*", help=f"any of {', '.join(all_sections)}; default all"
    )
    parser.add_argument(
        "--chart", metavar="FILE", help="write a chart of the comparisons with other locks to FILE"
    )
    options = parser.parse_args()
    if unknown_sections := set(options.sections).difference(all_sections):
        parser.error(f"no such section: {', '.join(unknown_sections)}")
    sections, charted_rows = options.sections or all_sections, []
    with Standalone() as deployment:
        if comparison_names := [section for section in sections if section in COMPARISON_SECTIONS]:
            print_header("Work", "Ours", "Compared with", "Ratio", "Target")
        for section in comparison_names:
            for row in COMPARISON_SECTIONS[section](deployment.redis):
                print_comparison(row)
                charted_rows += [row] * (section in CHARTED_SECTIONS)
        for measure_rows, headers in (
            TABLE_SECTIONS[section] for section in sections if section in TABLE_SECTIONS
        ):
            print_header(*headers)
            for cells in measure_rows(deployment.redis):
                print_cells(*cells)
    if options.chart:
        chart.draw_chart(charted_rows, options.chart)


main()

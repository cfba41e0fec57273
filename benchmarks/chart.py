"""Draws a bar chart of each comparison's ratio and target."""

import matplotlib
from matplotlib.figure import Figure


def draw_chart(rows, output_path):
    rows = rows[::-1]
    figure = Figure(figsize=(8.5, 0.36 * len(rows) + 1.1), layout="constrained")
    axes = figure.subplots()
    labels = [row.label.replace("`", "") for row in rows]
    colors = ["#2a7f62" if row.ratio >= row.target else "#c98a1b" for row in rows]
    axes.barh(labels, [row.ratio for row in rows], color=colors, height=0.6)
    axes.scatter([row.target for row in rows], labels, marker="|", s=260, c="black", label="target")
    for label, row in zip(labels, rows, strict=True):
        axes.annotate(f"  {row.ratio:.2f}x", (max(row.ratio, row.target), label), va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.5, 40), xlabel="times as fast as the best peer")
    axes.set_xticks([0.5, 1, 2, 5, 10, 20], ["0.5", "1", "2", "5", "10", "20"])
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "lockframework"}):
        figure.savefig(
            output_path, metadata={"Date": None} if str(output_path).endswith("svg") else None
        )

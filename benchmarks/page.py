"""Results as Markdown and as a plot."""

import textwrap

from matplotlib import rc_context
from matplotlib.figure import Figure

INTRODUCTION = """# Benchmarks

`make benchmark` writes this page, its plot and [benchmarks.json](benchmarks.json), which also has
every library's version. `python -m benchmarks SUITE -o FOLDER` runs one suite. Tables on outside
data need `GPUSKIN_DATA` to name its folder; see [data.md](data.md).

Times are warm, and each ratio compares gpuskin with a peer in the same run.

![Speed beside peers](benchmarks.svg)
"""


def _cell(value):
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def table_text(table):
    columns = list(dict.fromkeys(column for row in table["rows"] for column in row))
    body = ([_cell(row.get(column)) for column in columns] for row in table["rows"])
    lines = [f"| {' | '.join(cells)} |" for cells in (columns, ["---"] * len(columns), *body)]
    method = textwrap.fill(" ".join(table["method"].split()), 100)
    return "\n".join([f"### {table['title']}", "", method, "", *lines, ""])


def page_text(results):
    parts = [INTRODUCTION]
    for name, suite in results.items():
        machine = suite["machine"]
        hardware = f"{machine['cpu']}, {machine['threads']} threads, {machine['gpu'] or 'no GPU'}"
        parts += [f"## Suite `{name}`\n\n{hardware}; {machine['date']}.\n"]
        parts += map(table_text, suite["tables"])
    return "\n".join(parts)


def plot_ratios(results, path):
    tables = [table for suite in results.values() for table in suite["tables"]]
    rows = [row for table in tables for row in table["rows"] if row.get("ratio")]
    if not rows:
        return
    labels = [
        f"{next(iter(row.values()))} {row.get('device', '')} / {row.get('peer', 'peer')}"
        for row in rows
    ]
    figure = Figure((10, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(range(len(rows)), [row["ratio"] for row in rows], color="#1c4f8f", log=True)
    axes.bar_label(bars, fmt="{:.3g}×", padding=3)
    axes.set_yticks(range(len(rows)), [label.replace("`", "") for label in labels])
    axes.axvline(1, color="#888", lw=1)
    axes.set(xlabel="times as fast as the peer", xlim=(0.5, 2 * max(row["ratio"] for row in rows)))
    axes.invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuskin"}):
        figure.savefig(path, metadata={"Date": None})

"""Results as Markdown and as a plot."""

import textwrap

from matplotlib import rc_context
from matplotlib.figure import Figure

from gpuskin.report.page import BLUE

INTRODUCTION = """# Benchmarks

`make benchmark` writes this page, its plot and [benchmarks.json](benchmarks.json), which also has
every library's version. `python -m benchmarks SUITE... -o docs` runs some suites again, and keeps
the others' figures. Tables on outside data need `GPUSKIN_DATA` to name its folder; see
[data.md](data.md). Simulated inputs are kept in `out/simulated`, and made again if it is deleted.

A ratio compares gpuskin with a peer that does the same job on the same input and the same number of
CPU threads, in the same run. Release 0.2.0 is taken from the git history.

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


def _label(row):
    where = " on a GPU" if row.get("device") == "gpu" else ""
    return f"{next(iter(row.values()))}{where}, beside {row['peer']}".replace("`", "")


def plot_ratios(results, path):
    tables = [table for suite in results.values() for table in suite["tables"]]
    rows = [row for table in tables for row in table["rows"] if row.get("ratio")]
    if not rows:
        return
    figure = Figure((10, 0.8 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ratios = [row["ratio"] for row in rows]
    # A bar starts at 1, so that one which is slower than its peer points the other way.
    bars = axes.barh(range(len(rows)), [one - 1 for one in ratios], left=1, color=BLUE, log=True)
    axes.bar_label(bars, [f"{ratio:.3g}×" for ratio in ratios], padding=3)
    axes.set_yticks(range(len(rows)), [_label(row) for row in rows])
    axes.axvline(1, color="#888", lw=1)
    axes.set(xlabel="times as fast as the peer", xlim=(min(*ratios, 1) / 2, 2 * max(ratios)))
    axes.invert_yaxis()
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "gpuskin"}):
        figure.savefig(path, metadata={"Date": None})

"""Run suites, and write their figures as JSON, Markdown tables and a plot."""

import argparse
import dataclasses
import datetime
import importlib
import json
import pkgutil
import platform
import sys
import time
import traceback
from importlib import metadata
from pathlib import Path

from benchmarks import page, suites
from benchmarks.harness import ROOT
from gpuskin.backend import probe_gpu, thread_count
from gpuskin.backend.timings import cpu_name
from gpuskin.io.output import plain, write_json, write_text
from gpuskin.selfcheck import library_versions

PEERS = ("opencv-python-headless", "pywavelets", "fast-hdbscan")


def machine():
    versions = {name: version for name, version in library_versions().items() if version}
    return {
        "date": datetime.date.today().isoformat(),
        "cpu": cpu_name(),
        "threads": thread_count(),
        "gpu": probe_gpu().detail if probe_gpu().state == "ready" else None,
        "python": platform.python_version(),
        "versions": versions | {name: metadata.version(name) for name in PEERS},
    }


def record(name, suite, out):
    """Run a suite, and put its figures in place of its earlier ones. Other suites keep theirs."""
    tables = []
    for table in suite.run():
        tables.append(plain(dataclasses.asdict(table)))
        print(page.table_text(tables[-1]), flush=True)
    stored = out / "benchmarks.json"
    results = json.loads(stored.read_text()) if stored.exists() else {}
    results[name] = {"order": suite.ORDER, "machine": machine(), "tables": tables}
    results = dict(sorted(results.items(), key=lambda item: item[1]["order"]))
    write_json(stored, results)
    write_text(out / "benchmarks.md", page.page_text(results))
    page.plot_ratios(results, out / "benchmarks.svg")


def main():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(names)}; default: all")
    parser.add_argument("-o", "--out", type=Path, default=ROOT / "out/benchmarks")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(names):
        parser.error(f"no such suite: {', '.join(unknown)}")
    failed = []
    for name in options.suites or names:
        started = time.monotonic()
        try:
            record(name, importlib.import_module(f"benchmarks.suites.{name}"), options.out)
        except Exception:  # The other suites' figures are still worth having.
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"Failed, so their earlier figures stand: {', '.join(failed)}")


if __name__ == "__main__":
    main()

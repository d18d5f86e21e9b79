import importlib
import json
import pkgutil
from types import SimpleNamespace

from benchmarks import suites
from benchmarks.__main__ import record
from benchmarks.harness import Table, beside


def test_every_suite_still_finds_what_it_imports():
    names = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    orders = [importlib.import_module(f"benchmarks.suites.{name}").ORDER for name in names]
    assert len(set(orders)) == len(names) > 0


def test_running_one_suite_again_keeps_the_others_figures(tmp_path):
    for name, order, seconds in (("late", 2, 4.0), ("early", 1, 2.0), ("late", 2, 0.5)):
        table = Table(name, "", [{"work": name, **beside(seconds, "another", 1.0)}])
        record(name, SimpleNamespace(ORDER=order, run=lambda table=table: [table]), tmp_path)
    stored = json.loads((tmp_path / "benchmarks.json").read_text())
    ratios = [(name, suite["tables"][0]["rows"][0]["ratio"]) for name, suite in stored.items()]
    assert ratios == [("early", 0.5), ("late", 2)]
    assert "| late | 0.5 | another | 1 | 2 |" in (tmp_path / "benchmarks.md").read_text()
    assert "early, beside another" in (tmp_path / "benchmarks.svg").read_text()

"""What holds for every command."""

import dataclasses
import subprocess
import sys
from pathlib import Path

import pytest

import gpuskin as package
from gpuskin import cli
from gpuskin.errors import InputError
from tests.support.cli import gpuskin

STORED = Path(__file__).parent / "stored/1"


def test_help_and_importing_the_package_load_no_array_library():
    script = (
        "import contextlib, sys, gpuskin.cli as cli\n"
        "for command in cli.COMMANDS:\n"
        "    with contextlib.suppress(SystemExit): cli.main([*command.name.split(), '--help'])\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert ended.stdout.count(b"Usage") == len(cli.COMMANDS)
    assert not {b"numpy", b"scipy", b"numba", b"PIL", b"tifffile"} & set(ended.stderr.split())


def test_help_shows_what_is_typed_and_not_pythons_types():
    pages = {one.name: gpuskin(*one.name.split(), "--help").out for one in cli.COMMANDS}
    assert not set("".join([*pages.values(), gpuskin("--help").out])) & set("<>{}")
    assert pages["rcm dej"].startswith("Usage: gpuskin rcm dej PATH... -o OUT [OPTIONS]")
    assert all(text in pages["rcm dej"] for text in ("--skin auto|dark|fair", "  --no-report  "))


def test_every_command_that_writes_takes_overwrite():
    options = [{field.name for field in dataclasses.fields(one)} for one in cli.COMMANDS]
    assert all("overwrite" in names for names in options if "out" in names)


def test_typer_reads_the_arguments_itself_so_that_it_expands_wildcards_on_windows(monkeypatch):
    calls = []
    monkeypatch.setattr(sys, "argv", ["gpuskin", "lesion", "--debug", "segment", "*.jpg"])
    monkeypatch.setattr(cli, "app", lambda words, **_: calls.append((words, sys.argv[1:])))
    cli.main()
    assert calls == [(None, ["lesion", "segment", "*.jpg"])]


def test_the_version_is_printed():
    assert gpuskin("--version").out == f"gpuskin {package.__version__}\n"


def test_load_model_reads_either_kind_and_nothing_else():
    assert isinstance(package.load_model(STORED / "dej-model.json"), package.rcm.DEJModel)
    assert package.load_model(str(STORED / "bayes-model.json")).method == "bayes"
    with pytest.raises(InputError, match="is not a gpuskin model"):
        package.load_model(STORED / "result/summary.json")


@pytest.mark.parametrize("levels", ["subject\\visit", "subject,visit", "subject/Subject"])
def test_levels_need_different_names_with_slashes_between(tmp_path, levels):
    run = gpuskin("rcm", "dej", tmp_path, "--levels", levels, "-o", tmp_path / "out")
    assert run.status == 2 and "with / between" in run.err

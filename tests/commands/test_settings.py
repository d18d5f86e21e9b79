import json
from dataclasses import fields
from pathlib import Path

import pytest

from gpuskin.cli import COMMANDS
from gpuskin.commands.base import Command, StudyCommand
from gpuskin.commands.rcm.dej import AcquiredDEJ
from gpuskin.commands.settings import STORED

# `rcm live` stores the settings of the `rcm dej` that it runs.
WRITERS = {one.name: one for one in (*COMMANDS, AcquiredDEJ) if issubclass(one, Command)}


@pytest.mark.parametrize("name", WRITERS)
def test_every_option_of_a_command_is_stored(name):
    """One that was not would change a result without redoing it."""
    shared = {field.name for field in fields(StudyCommand)}
    assert set(STORED[name]) == {field.name for field in fields(WRITERS[name])} - shared


@pytest.mark.parametrize("folder", ["dej/p1", "features"])
def test_the_names_that_a_release_stored_are_still_those(folder):
    path = Path(__file__).parents[1] / "stored/2/studies" / folder / "summary.json"
    summary = json.loads(path.read_text())
    assert summary["settings"].keys() - {"device", "report"} <= set(STORED[summary["command"]])

"""The names that a notebook uses."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import gpuskin
from gpuskin import ops, rcm
from gpuskin.errors import InputError, OutputError
from gpuskin.io.output import write_volume
from tests.support import cli

STORED = Path(__file__).parent / "stored/1"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, dark):
    path = tmp_path_factory.mktemp("stack") / "stack.ome.tif"
    write_volume(path, dark.stack, 1, 2)
    return gpuskin.read_stack(path)


@pytest.fixture(scope="module")
def result(stack):
    return rcm.locate_dej(stack)


def test_a_saved_and_loaded_result_equals_the_computed_one(tmp_path, stack, result):
    rows, columns = np.indices(result.dej.shape)
    cases = {
        "plain": result,
        "marked": rcm.locate_dej(stack, marks=[(12, 100.123456789, 7)], surface_at=-25),
        "none": rcm.locate_dej(stack.select(slice(3))),
        "hidden": replace(result, wrinkle=rows < 9, shadow=columns < 9, doubts=("µ",)),
    }
    for name, computed in cases.items():
        gpuskin.save_result(computed, tmp_path / name)
        loaded = gpuskin.load_result(tmp_path / name)
        assert loaded == computed
        assert (loaded == result) == (name == "plain")
        assert loaded.measures == replace(loaded).measures == computed.measures
        assert loaded.warnings == computed.warnings
        assert loaded.papillae.tobytes() == computed.papillae.tobytes()


def test_the_commands_result_loads_as_the_functions(tmp_path, stack, result):
    cli.gpuskin("rcm", "dej", stack.path, "-o", tmp_path, "--no-report")
    assert gpuskin.load_result(tmp_path) == result
    with pytest.raises(OutputError, match="overwrite"):
        gpuskin.save_result(result, tmp_path)


def test_saving_replaces_only_its_own_result_of_the_same_stack(tmp_path, stack, result, fair):
    marked, other = rcm.locate_dej(stack, marks=[(9, 9, 9)]), rcm.locate_dej(fair.stack, 1, 2)
    gpuskin.save_result(result, tmp_path)
    gpuskin.save_result(marked, tmp_path, stack)
    with pytest.raises(OutputError, match="another input"):
        gpuskin.save_result(other, tmp_path)
    assert gpuskin.load_result(tmp_path) == marked
    gpuskin.save_result(other, tmp_path, overwrite=True)
    assert gpuskin.load_result(tmp_path) == other


@pytest.mark.parametrize("folder", ["result", "studies/dej/p1"])
def test_a_result_of_the_first_release_loads_with_the_measures_that_it_reported(folder, tmp_path):
    loaded = gpuskin.load_result(STORED / folder)
    summary = json.loads((STORED / folder / "summary.json").read_text())
    shared = loaded.measures.keys() & summary.keys()
    assert {"relief_um", "epidermal_thickness_um"} <= shared
    assert all(loaded.measures[name] == summary[name] for name in shared)
    assert list(loaded.labels.shape) == summary["shape"]
    assert loaded.quality != "good"
    gpuskin.save_result(loaded, tmp_path)
    assert gpuskin.load_result(tmp_path).measures == loaded.measures


def test_the_figure_shows_the_junction_on_a_registered_cut(stack, result):
    figure = gpuskin.plot(result, stack)
    cut = next(axes for axes in figure.axes if axes.get_label() == "yz")
    np.testing.assert_array_equal(cut.lines[-1].get_ydata(), result.dej[:, 125])
    expected = ops.apply_shifts(stack.pixels, result.shifts)[:, :, 123:128].mean(axis=2)
    assert np.corrcoef(cut.images[0].get_array().ravel(), expected.ravel())[0, 1] > 0.98
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert gpuskin.plot(rcm.locate_dej(stack.select(slice(3))))._repr_png_()
    with pytest.raises(InputError, match="not of this one"):
        gpuskin.plot(result, stack.pixels[1:])


def test_a_stack_and_a_result_print_as_one_line(stack, result):
    assert repr(stack) == "<Stack 'stack.ome.tif': 36×250×250 uint8, 1 µm a pixel, 2 µm a step>"
    assert repr(result).startswith("<DEJResult of 36×250×250: good, dark skin,")
    assert len(repr(result)) < 100


def test_importing_is_instant_and_nothing_but_the_plugins_widgets_imports_qt():
    script = (
        "import sys, gpuskin\n"
        "assert not {'numpy', 'typer'} & set(sys.modules)\n"
        "[getattr(gpuskin, name) for name in gpuskin.__all__]\n"
        "import gpuskin.cli, gpuskin.report.result_figure\n"
        "print(*sys.modules)"
    )
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert not {b"napari", b"qtpy", b"magicgui", b"PySide6", b"PyQt6"} & set(ended.stdout.split())


def test_marks_a_region_and_layers_are_saved_as_the_command_saves_them(tmp_path, stack):
    region = np.pad(np.ones((200, 200), bool), 25)
    guided = rcm.locate_dej(stack, marks=[(12, 100, 70)], region=region)
    layers = rcm.measure_layers(stack, guided)
    gpuskin.save_result(guided, tmp_path, stack, layers=layers)
    saved = cli.summary_of(tmp_path)
    cli.gpuskin("rcm", "dej", stack.path, "-o", tmp_path, "--no-report", "--layers", "--overwrite")
    assert gpuskin.load_result(tmp_path) == guided
    assert [saved[name] for name in layers.measures] == [
        cli.summary_of(tmp_path)[name] for name in layers.measures
    ]

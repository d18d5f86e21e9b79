import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin import load_model
from gpuskin.backend import probe_gpu
from gpuskin.io.stacks import read_stack
from gpuskin.rcm import locate_dej
from tests.support.cli import gpuskin, summary_of
from tests.support.dicom import PRIVATE, save_dicom
from tests.support.studies import files_in, make_tree, rows_of

SPACING = ("--pixel-size", 1, "--z-step", 2)


@pytest.fixture
def export(tmp_path, dark):
    folder = tmp_path / "VivaStack #1"
    folder.mkdir()
    for index, pixels in enumerate(dark.stack):
        Image.fromarray(pixels).save(folder / f"v{index:07d}.bmp")
    return folder


def test_dej_writes_the_documented_files(export, dark, tmp_path):
    out = tmp_path / "out"
    run = gpuskin("rcm", "dej", export, *SPACING, "-o", out, "--no-report")
    assert run.status == 0, run.err
    assert "skin: dark" in run.out
    assert not (out / "report.html").exists()
    dej = tifffile.imread(out / "dej.tif")
    assert dej.dtype == np.float32
    assert np.nanmean(np.abs(dej - dark.dej)) < 2
    assert not (tifffile.imread(out / "epidermis.tif") > tifffile.imread(out / "dermis.tif")).any()
    labels = read_stack(out / "labels.ome.tif")
    assert (labels.pixels.shape, labels.spacing.z) == (dark.stack.shape, 2)
    shifts = np.genfromtxt(out / "shifts.csv", delimiter=",", names=True)
    assert shifts.dtype.names == ("slice", "dy", "dx", "score")
    np.testing.assert_allclose(shifts["dx"], dark.shifts[:, 1], atol=2)
    summary = summary_of(out)
    assert (summary["device"], summary["skin"], summary["z_step_um"]) == ("cpu", "dark", 2)
    assert summary["dej_mean_um"] == pytest.approx(dark.dej.mean(), abs=1.5)
    assert summary["mosaic_depth_um"] == pytest.approx(np.median(dark.dej), abs=2)
    assert (summary["quality"], summary["epidermal_thickness_um"]) == ("good", None)
    assert np.isnan([tifffile.imread(out / name) for name in ("surface.tif", "corneum.tif")]).all()
    papillae = np.genfromtxt(out / "papillae.csv", delimiter=",", names=True, dtype=None)
    # The density's area leaves out a rim, in which summits cannot be seen.
    assert 0.7 < len(papillae) / (summary["papillae_per_mm2"] * 0.25**2) < 1
    assert len(papillae) > 4
    np.testing.assert_allclose(papillae["depth_um"], dej[papillae["y"], papillae["x"]], atol=0.01)


@pytest.mark.parametrize(
    ("first_mm", "options", "surface"),
    [
        (0.025, (), -25),
        (0.025, ("--slices", "1:"), -27),
        (0.025, ("--surface-at", -20), -20),
        (0.0, ("--slices", "1:"), None),
    ],
)
def test_an_unseen_surface_comes_from_the_option_or_dicom(
    dark, tmp_path, first_mm, options, surface
):
    path, out = tmp_path / "stack.dcm", tmp_path / "out"
    save_dicom(path, dark.stack, (0.001, 0.001), 0.002, ImageAcquisitionDepth=first_mm)
    run = gpuskin("rcm", "dej", path, *options, "-o", out, "--no-report")
    assert run.status == 0, run.err
    summary = summary_of(out)
    assert summary["surface_at_um"] == pytest.approx(surface)
    thickness = surface and summary["dej_mean_um"] - surface
    assert summary["epidermal_thickness_um"] == pytest.approx(thickness, abs=0.3)
    assert any("DICOM" in text for text in summary["warnings"]) == (surface in (-25, -27))


@pytest.mark.parametrize("command", ["dej", "register"])
def test_commands_run_on_the_gpu_and_say_so(cupy, export, tmp_path, command):
    options = ("--device", "gpu", "--no-report", "-o", tmp_path / "out")
    assert gpuskin("rcm", command, export, *SPACING, *options).status == 0
    summary = summary_of(tmp_path / "out")
    assert summary["device"] == "gpu"
    assert "cupy" in summary["libraries"][command]


def test_register_keeps_the_bit_depth_and_needs_no_spacing(tmp_path, dark):
    tifffile.imwrite(tmp_path / "deep.tif", dark.stack * np.uint16(257))
    assert gpuskin("rcm", "register", tmp_path / "deep.tif", "-o", tmp_path).status == 0
    assert read_stack(tmp_path / "registered.ome.tif").pixels.max() > 60_000
    again = ("-o", tmp_path / "again", "--no-report")
    assert gpuskin("rcm", "register", tmp_path / "registered.ome.tif", *again).status == 0
    assert summary_of(tmp_path / "again")["max_shift_px"] < 1 < summary_of(tmp_path)["max_shift_px"]


def test_a_simulated_stack_carries_its_spacing_to_dej(tmp_path):
    size = ("--size", 200, "--slices", 30, "--pixel-size", 1, "--z-step", 3)
    assert gpuskin("rcm", "simulate", "--skin", "dark", *size, "-o", tmp_path).status == 0
    out = tmp_path / "out"
    assert gpuskin("rcm", "dej", tmp_path / "stack.ome.tif", "-o", out, "--no-report").status == 0
    error = tifffile.imread(out / "dej.tif") - tifffile.imread(tmp_path / "true-dej.tif")
    assert np.nanmean(np.abs(error)) < 3


def test_demo_scores_itself(tmp_path):
    run = gpuskin("demo", "-o", tmp_path, "--no-report")
    assert "mean_error_um" in run.out
    assert summary_of(tmp_path)["mean_error_um"] < 3


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ((), 1, "VivaStack #1: states no spacing; give --pixel-size and --z-step"),
        (("--pixel-size", 500, "--z-step", 2), 1, "VivaStack #1: the field is"),
    ],
)
def test_a_bad_input_gets_one_line_and_no_output(export, tmp_path, options, status, cause):
    run = gpuskin("rcm", "dej", export, *options, "-o", tmp_path / "out")
    assert (run.status, run.out, run.err.count("\n")) == (status, "", 1)
    assert cause in run.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("option", [("--z-step", 0), ("--pixel-size", "nan"), ("--skin", "olive")])
def test_wrong_usage_exits_with_2(export, tmp_path, option):
    assert gpuskin("rcm", "dej", export, *option, "-o", tmp_path / "out").status == 2


def test_debug_shows_the_traceback(tmp_path):
    with pytest.raises(ValueError, match="no such file"):
        gpuskin("rcm", "dej", tmp_path / "nothing", "-o", tmp_path / "out", "--debug")


def test_inputs_are_never_written_to(export, tmp_path, dark):
    assert gpuskin("rcm", "dej", export, *SPACING, "-o", export).status == 2
    stack = tmp_path / "registered.ome.tif"
    tifffile.imwrite(stack, dark.stack)
    assert gpuskin("rcm", "register", stack, "-o", tmp_path).status == 2
    np.testing.assert_array_equal(tifffile.imread(stack), dark.stack)


def test_asking_for_a_gpu_that_is_not_there_is_an_error(export, tmp_path):
    found = json.loads(gpuskin("doctor", "--json").out)
    assert found["libraries"]["numpy"] == np.__version__
    run = gpuskin("rcm", "dej", export, *SPACING, "--device", "gpu", "-o", tmp_path / "out")
    assert run.status == (0 if probe_gpu().state == "ready" else 1)
    assert run.status == 0 or found["gpu"]["detail"] in run.err


def test_a_real_confocal_stack_is_read_and_registered(data, tmp_path):
    stack = data / "rcm/real-confocal-nuclei.tif"
    assert gpuskin("rcm", "register", stack, "-o", tmp_path, "--no-report").status == 0
    assert summary_of(tmp_path)["shape"] == [60, 256, 256]
    assert summary_of(tmp_path)["max_shift_px"] < 10


def test_a_study_mirrors_its_tree_and_gives_each_form_the_same_result(export, dark, tmp_path):
    tree, out = tmp_path / "study", tmp_path / "study/out"
    (tree / "Zoé/arm/VivaStack #2").mkdir(parents=True)
    export = export.rename(tree / "Zoé/arm" / export.name)
    save_dicom(tree / "Zoé/leg.dcm", dark.stack)
    run = gpuskin("rcm", "dej", tree, *SPACING, "-o", out, "--no-report")
    assert (run.status, run.out) == (1, "succeeded: 2\nfailed: 1\ndevice: cpu\n")
    assert "3 of 3 done" in run.err
    first, empty, second = rows_of(out)
    assert (first["input"], first["status"], first["skin"]) == (str(export), "ok", "dark")
    assert "VivaStack #2: holds no images" in empty["error"]
    assert float(second["dej_mean_um"]) == pytest.approx(dark.dej.mean(), abs=1.5)
    maps = [(out / "Zoé" / name / "dej.tif").read_bytes() for name in ("arm/VivaStack #1", "leg")]
    assert maps[0] == maps[1]

    # A mistyped option fails every stack, but costs none of the finished work.
    assert "failed: 3" in gpuskin("rcm", "dej", tree, "-o", out, "--no-report").out
    assert "skipped: 2" in gpuskin("rcm", "dej", tree, *SPACING, "-o", out, "--no-report").out
    (export / "Thumbs.db").touch()
    (export / "v0000035.bmp").unlink()
    assert "skipped: 1" in gpuskin("rcm", "dej", tree, *SPACING, "-o", out, "--no-report").out
    assert summary_of(out / "Zoé/arm/VivaStack #1")["shape"][0] == 35


def test_a_bad_model_is_one_error_for_the_whole_study(export, tmp_path):
    (tmp_path / "model.json").write_text("{")
    run = gpuskin("rcm", "dej", tmp_path, "--model", tmp_path / "model.json", "-o", tmp_path / "o")
    assert (run.status, run.err.count("\n")) == (1, 1)
    assert "model.json" in run.err
    assert not (tmp_path / "o").exists()


def test_a_patients_details_reach_no_output(tmp_path, dark):
    save_dicom(tmp_path / "in/a.dcm", dark.stack[10:15], step_mm=0.002)
    save_dicom(tmp_path / "in/b.dcm", dark.stack[10:15], NumberOfFrames=9)
    tifffile.imwrite(tmp_path / "in/c.tif", dark.stack[10:15], description=str(PRIVATE))
    run = gpuskin("rcm", "register", tmp_path / "in", "-o", tmp_path / "out")
    names = files_in(tmp_path / "out")
    assert {"a/report.html", "c/registered.ome.tif"} <= names
    written = b"".join((tmp_path / "out" / name).read_bytes() for name in names)
    assert not any(detail.encode() in written + run.err.encode() for detail in PRIVATE.values())


@pytest.fixture
def study(tmp_path, dark):
    """The arguments that register 30 small stacks."""
    (tmp_path / "in").mkdir()
    for index in range(30):
        tifffile.imwrite(tmp_path / f"in/{index}.tif", dark.stack[index : index + 5])
    return "rcm", "register", tmp_path / "in", "--no-report", "-o"


def test_a_killed_study_is_finished_by_a_second_run(study, tmp_path):
    out, whole = tmp_path / "out", tmp_path / "whole"
    assert gpuskin(*study, whole).status == 0
    with subprocess.Popen([sys.executable, "-m", "gpuskin", *study, out]) as first:
        # A stack is written while the next is computed, and its summary comes last.
        while first.poll() is None and not (out / "2/summary.json").exists():
            time.sleep(0.002)
        first.kill()
    assert not (out / "summary.json").exists()
    finished = (out / "2/shifts.csv").stat()
    make_tree(out, ["29/.0123456789ab.partial"])
    assert gpuskin(*study, out).status == 0
    assert 3 <= summary_of(out)["skipped"] < 30
    assert (out / "2/shifts.csv").stat().st_mtime_ns == finished.st_mtime_ns
    assert files_in(out) == files_in(whole)
    assert rows_of(out) == rows_of(whole)


@pytest.mark.skipif(os.name == "nt", reason="limits the size of files")
def test_a_full_disk_leaves_no_partial_file_and_a_second_run_finishes(study, tmp_path):
    import resource

    out, limits = tmp_path / "out", resource.getrlimit(resource.RLIMIT_FSIZE)
    assert gpuskin(*study, tmp_path / "whole").status == 0
    # The disk fills within the last bytes of each volume, where a buffer could hide it.
    size = (tmp_path / "whole/0/registered.ome.tif").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size - 10, limits[1]))
    try:
        run = gpuskin(*study, out)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert run.status == 1
    assert all("cannot be written" in row["error"] for row in rows_of(out))
    records = {name for name in files_in(out) if name.startswith(".gpuskin/")}
    assert files_in(out) == {"results.csv", "summary.json"} | records
    assert gpuskin(*study, out).status == 0
    assert files_in(out) == files_in(tmp_path / "whole")


def test_dej_uses_the_model_that_it_is_given(export, dark, tmp_path):
    tifffile.imwrite(tmp_path / "truth.tif", dark.dej)
    options = (export, *SPACING, "--no-report", "-o")
    assert (
        gpuskin("rcm", "train", *options, tmp_path, "--truth", tmp_path / "truth.tif").status == 0
    )
    model = tmp_path / "model.json"
    assert gpuskin("rcm", "dej", *options, tmp_path / "out", "--model", model).status == 0
    dej = tifffile.imread(tmp_path / "out/dej.tif")
    np.testing.assert_array_equal(dej, locate_dej(dark.stack, 1, 2, model=load_model(model)).dej)
    assert not np.array_equal(dej, locate_dej(dark.stack, 1, 2).dej, equal_nan=True)

"""What `auto` chooses, and what it falls back on."""

import os
import subprocess
import sys

import numpy as np
import pytest

from gpuskin import mosaic, ops, rcm
from gpuskin.backend import backend_for, devices_chosen, libraries_used, repeated, timings
from gpuskin.errors import DeviceError
from gpuskin.io.output import write_map, write_volume
from tests.support import strict_cuml
from tests.support.cli import gpuskin, summary_of

STACK, MOSAIC = 0.7, 10  # Seconds of one core.


@pytest.fixture(autouse=True)
def _auto(monkeypatch):
    monkeypatch.delenv("GPUSKIN_DEVICE")
    monkeypatch.setenv("GPUSKIN_THREADS", "2")


def choice(*arguments, **keywords):
    with devices_chosen() as choices:
        assert backend_for(*arguments, **keywords).device == choices[0].device
    return f"{choices[0].device}: {choices[0].reason}"


def test_the_gpu_must_repay_its_start_once(stand_in):
    assert choice(work=STACK) == "cpu: the work would not repay starting CUDA"
    with repeated(1000):
        assert choice(work=0.01) == "cpu: the CPU is as quick at this work"
    with repeated(8):
        assert choice(work=STACK).startswith("gpu")
    assert choice(work=STACK).startswith("gpu")


def test_a_named_device_or_a_resident_array_settles_it(stand_in, monkeypatch):
    assert choice("gpu") == "gpu: it was asked for"
    assert choice(array=sys.modules["cupy"].ones(1)) == "gpu: the input is on the GPU"
    monkeypatch.setenv("GPUSKIN_DEVICE", "cpu")
    assert choice(work=MOSAIC) == "cpu: it was asked for"


def test_small_work_does_not_import_cupy():
    script = (
        "import sys, gpuskin.backend as b; b.backend_for(work=0.7); print('cupy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


def test_a_broken_gpu_is_reported_under_auto_and_an_error_under_gpu(stand_in, monkeypatch, caplog):
    def fail(*arguments):
        raise OSError("libnvrtc.so: cannot open\nshared object file")

    monkeypatch.setattr(sys.modules["gpuskin_kernels.cuda"], "tile_moments", fail)
    assert choice(work=MOSAIC).startswith("cpu: the GPU is unusable: OSError: libnvrtc")
    assert "libnvrtc.so: cannot open shared" in caplog.text
    with pytest.raises(DeviceError, match="libnvrtc"):
        backend_for("gpu")


def test_a_forked_child_leaves_its_parents_gpu_alone(stand_in, monkeypatch):
    assert choice(work=MOSAIC).startswith("gpu")
    monkeypatch.setattr(os, "getpid", lambda: -1)
    assert choice(work=MOSAIC).startswith("cpu: the GPU is unusable: CUDA cannot run in a fork")
    with pytest.raises(DeviceError, match="fork"):
        backend_for("gpu")


@pytest.mark.parametrize("largest_array", [100_000, 800_000])
def test_a_full_gpu_hands_over_to_the_cpu_unless_it_was_asked_for(stand_in, dark, largest_array):
    resident = backend_for("gpu").put(dark.stack)
    stand_in.largest_array = largest_array
    with devices_chosen() as choices:
        result = rcm.locate_dej(resident, 1, 2)
    assert {choice[:2] for choice in choices} == {("cpu", "the GPU ran out of memory")}
    np.testing.assert_array_equal(result.dej, rcm.locate_dej(dark.stack, 1, 2, "cpu").dej)
    with pytest.raises(DeviceError, match="too little free memory"):
        rcm.locate_dej(dark.stack, 1, 2, "gpu")


def test_other_errors_on_a_gpu_are_not_hidden(stand_in, monkeypatch, dark):
    resident = backend_for("gpu").put(dark.stack[0])
    monkeypatch.setattr(sys.modules["gpuskin_kernels.cuda"], "glcm", lambda *arguments: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        mosaic.measure_cells(resident, 1)


def test_a_studys_summary_says_which_device_ran_and_why(stand_in, dark, tmp_path, monkeypatch):
    def device(inputs, out):
        gpuskin("rcm", "dej", inputs, "-o", tmp_path / out, "--no-report")
        summary = summary_of(tmp_path / out)
        return summary["device"], summary["device_reason"]

    (study := tmp_path / "study").mkdir()
    for name in "ab":
        write_volume(study / f"{name}.tif", dark.stack, 1, 2)
    monkeypatch.setitem(timings.ESTIMATES, "stack", 3 / dark.stack.size)
    assert device(study / "a.tif", "one") == ("cpu", "the work would not repay starting CUDA")
    assert device(study, "both") == ("gpu", "the work is large enough to repay it")
    stand_in.largest_array = 100_000
    assert device(study, "full") == ("cpu", "the GPU ran out of memory")


def test_a_texture_study_names_the_device_that_measured_it(stand_in, dark, tmp_path, monkeypatch):
    for name, image in zip("ab", dark.stack[10:], strict=False):
        write_map(tmp_path / f"in/{name}.tif", image, 1)
    monkeypatch.setitem(timings.ESTIMATES, "texture", MOSAIC / image.size)
    gpuskin("mosaic", "texture", tmp_path / "in", "-o", tmp_path / "out", "--no-report")
    assert summary_of(tmp_path / "out")["device"] == "gpu"


def test_clustering_goes_on_when_cuml_fails_and_spares_it_few_points(stand_in, monkeypatch):
    def fail(*arguments, **keywords):
        raise RuntimeError("RAFT failure")

    for model in strict_cuml.KMeans, strict_cuml.HDBSCAN:
        monkeypatch.setattr(model, "fit", fail)
    truth = np.repeat([0, 1], 250)
    points = backend_for("gpu").put(np.random.default_rng(0).normal(20 * truth, size=(2, 500)).T)
    with libraries_used() as used:
        found = ops.kmeans(points, 2)[0].get(), ops.hdbscan(points, 50).get()
    assert used == ["cupy", "not cuml (RuntimeError: RAFT failure)", "numba (on the CPU)"]
    assert all(len(set(zip(labels, truth, strict=True))) == 2 for labels in found)
    with libraries_used() as used:
        ops.hdbscan(points[:48], 5)
    assert used == ["numba (on the CPU)"]

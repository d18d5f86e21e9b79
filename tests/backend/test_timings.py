"""`doctor --speed`, and how `auto` decides from it. The GPU's times here are made up."""

import json
from pathlib import Path

import numpy as np
import pytest

from gpuskin import mosaic, rcm, trials
from gpuskin.backend import backend_for, cards, devices_chosen, repeated, timings
from gpuskin.backend.timings import Timing, Timings
from gpuskin.simulate import Microscope
from gpuskin.simulate.mosaic import Stage
from tests.support import strict_gpu
from tests.support.cli import gpuskin

STORED = Path(__file__).parents[1] / "stored/1/speed.json"


@pytest.fixture(autouse=True)
def _auto(stand_in, monkeypatch, tmp_path):
    monkeypatch.delenv("GPUSKIN_DEVICE")
    monkeypatch.setenv("GPUSKIN_THREADS", "2")
    monkeypatch.setenv("GPUSKIN_CACHE", str(tmp_path / "cache"))


def store(cuda_start, **rows):
    trials.keep(Timings("A CPU", 2, "Stand-in", cuda_start, rows))


def choice(like, size=None):
    with devices_chosen() as choices:
        backend_for(like=like, size=size)
    return f"{choices[0].device}: {choices[0].reason}"


def test_version_1_of_the_table_still_opens():
    content = json.loads(STORED.read_text())
    found = Timings.from_dict(content)
    assert found.trials["stack"].size == 60_000_000
    assert found.to_dict() == content


def test_timings_overrule_the_estimates_both_ways():
    assert choice("stitch", 10**9) == "cpu: the CPU is as quick at this work"
    store(0.5, stack=Timing(10**6, 2, 1, 1.5), stitch=Timing(10**6, 2, 1, 0.1))
    assert (
        choice("stack", 10**10)
        == "cpu: the CPU is as quick at this work, by this machine's timings"
    )
    assert choice("stitch", 500_000).startswith("cpu: the work would not repay starting CUDA, by")
    assert choice("stitch", 50_000).startswith("cpu: the CPU is as quick")
    with repeated(1000, threads=64):
        assert choice("stitch").startswith("cpu: the CPU is as quick")
    assert choice("stitch").startswith("gpu")
    assert choice("texture", 10**9) == "gpu: the work is large enough to repay it"


def test_each_method_follows_its_own_row(dark):
    scene = np.random.default_rng(0).integers(0, 256, (100, 260), np.uint8)
    cells = mosaic.measure_cells(dark.stack[15], 1, device="cpu")
    methods = {
        "stack": lambda: rcm.prepare_stack(dark.stack[:4], 1, 2),
        "frame": lambda: rcm.LiveDEJ(1, 2),
        "stitch": lambda: mosaic.stitch(np.stack([scene[:, 80:180], scene[:, :100]])),
        "texture": lambda: mosaic.measure_cells(dark.stack[15], 1),
        "kmeans": lambda: mosaic.fit_texture([cells], "kmeans", 2),
        "hdbscan": lambda: mosaic.fit_texture([cells], "hdbscan"),
    }
    for name, method in methods.items():
        store(0.5, **dict.fromkeys(methods, Timing(1, 2, 1, 9)) | {name: Timing(1, 2, 1, 0.1)})
        with devices_chosen() as choices:
            method()
        assert choices[0].device == "gpu", name


def test_other_hardware_and_a_damaged_table_get_the_estimates(monkeypatch, caplog):
    store(0.5, stitch=Timing(1, 2, 1, 0.1))
    monkeypatch.setattr(cards, "_ask_driver", lambda: (strict_gpu.CARD._replace(name="Other"),))
    assert choice("stitch") == "cpu: the CPU is as quick at this work"
    for content in ("{", "[]", STORED.read_text().replace('version": 1', 'version": 2')):
        timings.timings_path().write_text(content)
        timings.stored_timings.cache_clear()
        assert choice("stitch") == "cpu: the CPU is as quick at this work"
    assert caplog.text.count("run `gpuskin doctor --speed` again") == 3


def test_the_doctor_times_both_devices_and_keeps_the_table(monkeypatch):
    monkeypatch.setattr(
        trials, "MICROSCOPE", Microscope(size=96, slices=12, pixel_size=1, z_step=3)
    )
    monkeypatch.setattr(trials, "STAGE", Stage((2, 2), (250, 250), 0.7, overlap=0.3, grain=0.03))
    monkeypatch.setattr(trials, "POINTS", dict.fromkeys(trials.POINTS, (200, 2)))
    monkeypatch.setattr(trials, "REPEATS", 1)
    monkeypatch.setattr(trials, "START_GPU", "print(1.25)")
    monkeypatch.setattr("gpuskin.selfcheck.self_check", lambda: {"passed": True, "differences": {}})
    run = gpuskin("doctor", "--speed")
    assert run.status == 0, run.err
    kept = timings.stored_timings()
    assert (kept.gpu, kept.cuda_start) == ("Stand-in", 1.25)
    assert list(kept.trials) == ["stack", "frame", "stitch", "texture", "kmeans", "hdbscan"]
    assert all(f"{1000 * timing.gpu:.1f} |" in run.out for timing in kept.trials.values())
    assert "| Junction, 12×96×96 " in run.out

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import tifffile
from PIL import Image

from gpuskin import rcm
from gpuskin.commands.rcm.live import page as live_page
from tests.support.cli import gpuskin, summary_of

SPACING = ("--pixel-size", "1", "--z-step", "2")
KEYS = [
    "slice",
    "depth_um",
    "dermis_fraction",
    "dej_mean_um",
    "latency_ms",
    "deep_enough",
    "quality",
]


def save(folder, stack, first=0):
    folder.mkdir(exist_ok=True)
    for index, pixels in enumerate(stack, first):
        Image.fromarray(pixels).save(folder / f"v{index:07d}.bmp")
    return folder


def test_live_prints_a_line_a_slice_and_ends_as_dej_does(tmp_path, dark):
    folder = save(tmp_path / "stack", dark.stack)
    run = gpuskin("rcm", "live", folder, *SPACING, "--idle", 0, "-o", tmp_path / "live")
    assert run.status == 0, run.err
    lines = [json.loads(line) for line in run.out.splitlines()]
    assert [list(line) for line in lines] == [KEYS] * len(dark.stack)
    assert [line["depth_um"] for line in lines] == list(range(0, 72, 2))
    gpuskin("rcm", "dej", folder, *SPACING, "-o", tmp_path / "offline", "--no-report")
    for name in ("dej.tif", "epidermis.tif", "dermis.tif", "confidence.tif"):
        found, expected = (tifffile.imread(tmp_path / way / name) for way in ("live", "offline"))
        np.testing.assert_allclose(found, expected, atol=0.01)
    assert (tmp_path / "live/report.html").exists()
    assert "refresh" not in (tmp_path / "live/live.html").read_text(encoding="utf-8")


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_it_waits_for_the_first_slice_and_ctrl_c_keeps_the_work(tmp_path, dark):
    folder, out = tmp_path / "stack", tmp_path / "out"
    command = [sys.executable, "-m", "gpuskin", "rcm", "live", folder, *SPACING, "-o", out]
    pipe = subprocess.PIPE
    with subprocess.Popen([*command, "--idle=100"], stdout=pipe, stderr=pipe, text=True) as process:
        assert process.stderr.readline().startswith("Ready")
        for first in (0, 15):
            save(folder, dark.stack[first : first + 15], first)
            slices = [json.loads(process.stdout.readline())["slice"] for _ in range(15)]
            assert slices == list(range(first, first + 15))
        (folder / "v0000030.bmp").write_bytes(b"BM")
        process.send_signal(signal.SIGINT)
        rest, messages = process.communicate(timeout=100)
    assert (process.returncode, rest) == (0, ""), messages
    assert summary_of(out)["shape"][0] == 30


def test_a_slice_that_stays_broken_is_an_error(tmp_path, dark):
    (save(tmp_path / "stack", dark.stack[:5]) / "v0000003.bmp").write_bytes(b"BM")
    run = gpuskin("rcm", "live", tmp_path / "stack", *SPACING, "--idle", 0, "-o", tmp_path)
    assert (run.status, len(run.out.splitlines())) == (1, 3)
    assert "v0000003.bmp: cannot be read" in run.err
    assert not (tmp_path / "summary.json").exists()


def test_the_page_refreshes_itself(open_page, tmp_path, dark):
    path, live = tmp_path / "live.html", rcm.LiveDEJ(1, 2)
    path.write_text(live_page("stack", None, None, None), encoding="utf-8")
    page = open_page(path)
    page.get_by_text("Waiting for the first slice").wait_for()
    estimate = [live.push(frame) for frame in dark.stack][-1]
    path.write_text(live_page("stack", dark.stack[-1], estimate, None), encoding="utf-8")
    page.get_by_text(f"{estimate.mosaic_depth_um:.1f} µm").wait_for()
    page.get_by_alt_text("Map of the junction's depth").wait_for()

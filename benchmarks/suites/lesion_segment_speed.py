"""The time for one photograph. No library gives these masks or features, so there is no peer."""

import functools
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import Table, data_folder, devices, warm_seconds
from benchmarks.processes import CURRENT
from gpuskin.backend import thread_count
from gpuskin.commands.lesion.segment import DECODED_SIDE
from gpuskin.io.photos import read_photo, write_mask
from gpuskin.lesion import METHODS, lesion_features, segment_lesion
from gpuskin.simulate.lesion import simulate_lesion

ORDER = 59
STUDY_PHOTOGRAPHS = 30


def photograph(size, folder):
    """Return an ISIC photograph of `size` or, without the data, a simulated one."""
    for path in sorted(data_folder().glob("isic-full-size/images/*")) if data_folder() else []:
        with Image.open(path) as image:
            if image.size == size:
                return path
    path = folder / f"simulated-{size[0]}.jpg"
    Image.fromarray(simulate_lesion((768, 1024), hairs=5).image).resize(size).save(path, quality=92)
    return path


def decode(path):
    with Image.open(path) as image:
        return np.asarray(image)


def file_to_file(path, device, out):
    photo = read_photo(path, DECODED_SIDE)
    write_mask(out, segment_lesion(photo.pixels, device=device, shape=photo.shape).mask)


def timings(folder, device):
    usual, large = photograph((1024, 768), folder), photograph((4288, 2848), folder)
    image = decode(usual)
    for method in METHODS:
        work = functools.partial(segment_lesion, image, method, device)
        yield f"`segment_lesion`, 1024×768, {method}", warm_seconds(work)
    mask = segment_lesion(image, device=device).mask
    work = functools.partial(lesion_features, image, mask, device=device)
    yield "`lesion_features`, 1024×768", warm_seconds(work)
    work = functools.partial(file_to_file, large, device, folder / "mask.png")
    yield "A JPEG of 4288×2848 to its mask's PNG", warm_seconds(work)

    (study := folder / device).mkdir()
    for number in range(STUDY_PHOTOGRAPHS):
        (study / f"{number}.jpg").write_bytes(usual.read_bytes())
    for name in ("segment", "features"):
        out = folder / f"{name}-{device}"
        finished = CURRENT.command("lesion", name, study, f"--device={device}", "-o", out)
        yield f"`lesion {name}`, {STUDY_PHOTOGRAPHS} files of 1024×768", finished.seconds


def run():
    with tempfile.TemporaryDirectory() as name:
        rows = [
            {"work": work, "device": device, "seconds": seconds}
            for device in devices()
            for work, seconds in timings(Path(name), device)
        ]
    yield Table(
        "Segmenting and measuring photographs",
        f"""{"ISIC" if data_folder() else "Simulated"} photographs, on {thread_count()} threads. A
        function's time is warm; a method's includes preprocessing, the quality score and the
        full-size mask. A command is timed from starting Python to its exit, with its report.""",
        rows,
    )

"""Fit the default segmentation method's parameters on images with experts' masks."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpuskin.backend import thread_map
from gpuskin.backend.threads import serial_blas
from gpuskin.io.files import image_files
from gpuskin.io.naming import MASKS, Companions
from gpuskin.io.output import write_json
from gpuskin.io.photos import read_mask, read_photo
from gpuskin.lesion.model import SegmenterModel
from gpuskin.lesion.preprocess import prepare, to_working_size
from training.calibration import fit_limits, fit_quality
from training.descent import BATCH, fit_network
from training.polar_weights import search

STEPS = 8000
# Every eighth image is kept from the network, to fit the quality score and to choose settings.
HELD_OUT = 8


def read_examples(folder):
    """Return a `Prepared` and its true mask for each of ``images/``, from ``masks/``."""
    paths = image_files(folder / "images")
    masks = Companions(folder / "masks", {path.name: path for path in paths}, MASKS)

    def read(path):
        levels = read_mask(masks.of(path.name))[..., None].repeat(3, axis=2) * np.uint8(255)
        return prepare(read_photo(path).pixels), to_working_size(levels)[..., 0] > 127

    return [pair for pair in thread_map(read, paths) if pair[1].any()]


def finished_model(networks, examples, source):
    """Round the `networks` as they will be stored, and fit the quality score and its limits."""
    model = SegmenterModel.from_json(SegmenterModel(networks, (), source).to_json())
    model = replace(model, quality=fit_quality(examples[::HELD_OUT], model))
    return replace(model, limits=fit_limits(examples, model))


def show_progress(step, loss, weights):
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m training", description=__doc__)
    parser.add_argument("folder", type=Path, help="holds images/ and masks/")
    parser.add_argument("-o", "--out", type=Path, default=Path("segmenter.json"))
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--start", type=Path, help="a segmenter to go on from, and average with")
    parser.add_argument("--source", help="how to credit the images; default: the folder's name")
    parser.add_argument("--polar", action="store_true", help="rank the polar method's weights")
    options = parser.parse_args(arguments)
    examples = read_examples(options.folder)
    held_out = examples[::HELD_OUT]
    if options.polar:
        for weights, jaccard in list(search(held_out).items())[:10]:
            print(f"{weights}: {jaccard:.3f}")
        return
    fitted = [example for index, example in enumerate(examples) if index % HELD_OUT]
    if len(fitted) < BATCH:
        parser.error(f"{options.folder}: has too few images to fill a batch of {BATCH}")
    start = options.start and SegmenterModel.from_json(json.loads(options.start.read_bytes()))
    kept = start.networks[-1:] if start else ()
    with serial_blas():
        weights = fit_network(fitted, options.steps, *kept, progress=show_progress)
    model = finished_model((*kept, weights), examples, options.source or options.folder.name)
    write_json(options.out, model.to_json())


if __name__ == "__main__":
    main()

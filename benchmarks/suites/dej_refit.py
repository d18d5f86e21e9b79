"""How quickly the surface follows a mark in the viewer."""

from benchmarks.harness import Table, beside, devices, usual_scan, warm_seconds
from gpuskin import rcm

ORDER = 23
PIXEL_SIZE, Z_STEP = 0.5, 1.5
PLACES = (300, 300), (500, 700), (750, 400)


def refit_row(scan, device):
    marks = [(scan.dej[y, x] / Z_STEP, y, x) for y, x in PLACES]
    arguments = scan.stack, PIXEL_SIZE, Z_STEP, device
    prepared = rcm.prepare_stack(*arguments)
    assert prepared.locate(marks) == rcm.locate_dej(*arguments, marks=marks)
    refit = warm_seconds(lambda: prepared.locate(marks).measures)
    whole = warm_seconds(lambda: rcm.locate_dej(*arguments, marks=marks).measures)
    return {"work": "Refitting", "device": device, **beside(refit, "`locate_dej`", whole)}


def run():
    yield Table(
        "Refitting after a mark",
        f"""A simulated stack of 60×1000×1000 with {len(PLACES)} marks, warm. `locate_dej` starts
        from the pixels, and the refit from the features that `prepare_stack` has kept. Both give
        the same result, and both times include its measures.""",
        [refit_row(usual_scan(), device) for device in devices()],
    )

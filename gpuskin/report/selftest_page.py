"""What the pages of ``rcm selftest`` draw."""

from typing import Any

import numpy as np

from gpuskin.rcm import SelfTest
from gpuskin.report.stack_figures import Preview, scene
from gpuskin.report.stack_thumbnails import depth_thumbnail

REPEATED_MEASURES = {
    "epidermal_thickness_um": ("Epidermal thickness", "%.1f µm"),
    "viable_epidermis_um": ("Viable epidermis", "%.1f µm"),
    "relief_um": ("Relief", "%.1f µm"),
    "undulation": ("Undulation", "%.3f"),
    "papillae_per_mm2": ("Papillae per mm²", "%.0f"),
    "coverage": ("Coverage", "%.2f"),
}


def drawing(test: SelfTest) -> dict[str, Any]:
    """Return the content of ``rcm/selftest.html``, apart from its title and summary."""
    if test.bent is None:
        return {"scene": None}
    straight, usual = test.straight, test.recoveries[0]
    maps = {
        "drawn": usual.drawn,
        "found": usual.found,
        "error": usual.found - usual.drawn,
        "straight": straight.dej,
        "expected": straight.dej + usual.drawn,
        "bent": straight.dej + usual.found,
    }
    if test.repeat_difference is not None:
        maps["repeat"] = test.repeat_difference
    preview = Preview.of(test.bent, straight.shifts, straight.pixel_size, straight.z_step)
    measures = [result.measures for result in (straight, *test.halves)]
    return {
        "scene": scene(preview, maps),
        "recoveries": test.recoveries,
        "repeated": [
            (label, form, [own[name] for own in measures])
            for name, (label, form) in REPEATED_MEASURES.items()
        ],
    }


def thumbnails(test: SelfTest) -> list[dict[str, Any]]:
    """Return the usual relief as it was drawn and as it was found, on one colour scale."""
    if not test.recoveries:
        return []
    usual, pixel_size = test.recoveries[0], test.straight.pixel_size
    ends = float(np.min(usual.drawn)), float(np.max(usual.drawn))
    return [
        depth_thumbnail("drawn relief", usual.drawn, pixel_size, *ends),
        depth_thumbnail("found relief", usual.found, pixel_size, *ends),
    ]

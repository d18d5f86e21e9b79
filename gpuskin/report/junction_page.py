"""What ``rcm/dej.html`` draws of a located junction."""

from typing import Any

import numpy as np

from gpuskin.rcm import DEJResult, Layers
from gpuskin.rcm.junction.marks import in_first_frame
from gpuskin.rcm.result import labelled_from
from gpuskin.report.layers_page import layers_drawing
from gpuskin.report.stack_figures import Preview, map_samples, motion, scene

MAPS = ("dej", "epidermis", "dermis", "surface", "corneum", "confidence", "trusted", "region")
# A junction needs only some of these signs, so the page does not present a missing one as a fault.
EVIDENCE = ("nuclei_above", "basal_pigment", "fibres_below", "texture_step")


def drawing(stack: np.ndarray, result: DEJResult, layers: Layers | None = None) -> dict[str, Any]:
    """Return the template's content, apart from its title and summary. `stack` is unregistered."""
    maps = {name: map_samples(getattr(result, name)) for name in MAPS}
    maps["confidence"] = np.where(np.isfinite(maps["dej"]), maps["confidence"], np.nan)
    maps["labelledFrom"] = labelled_from(result)
    spacing = result.z_step, result.pixel_size, result.pixel_size
    marks = (in_first_frame(result.marks, result.shifts) + np.array([0, 0.5, 0.5])) * spacing
    preview = Preview.of(stack, result.shifts, result.pixel_size, result.z_step)
    dots = [{"depth": depth, "y": y, "x": x} for depth, y, x in marks.tolist()]
    papillae = result.papillae
    summits = [(papillae[axis] + 0.5) * result.pixel_size for axis in "xy"]

    def share_with(*names: str) -> float:
        return float((np.isfinite(sum(maps[name] for name in names)) & maps["region"]).mean())

    return {
        "scene": scene(preview, maps) | {"marks": dots},
        "papillae": np.column_stack([*summits, papillae["diameter_um"]]).round(1).tolist(),
        "evidence": EVIDENCE,
        "stated_surface": result.surface_at,
        "viable_coverage": share_with("dej", "corneum"),
        "corneum_coverage": share_with("corneum", "surface"),
        "layers": layers_drawing(layers),
        "motion": motion(result.shifts, result.scores),
    }

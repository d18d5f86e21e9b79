"""The page that an operator watches during ``rcm live``."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from gpuskin.report.page import image_uri, render

if TYPE_CHECKING:
    import numpy as np

    from gpuskin.rcm import LiveEstimate

LIVE_PAGE = "live.html"
PICTURE_SIDE = 500


def page(
    title: str,
    frame: np.ndarray | None = None,
    estimate: LiveEstimate | None = None,
    *,
    problem: str | None = None,
    earlier: Mapping[str, str] | None = None,
    ending: str | None = None,
) -> str:
    """Return the page that an operator watches. It must be quick, so it has no plots.

    `earlier` says how each stack of the visit has ended. With an `ending` to show, the page stops
    refreshing itself.
    """
    import numpy as np
    from PIL import Image

    from gpuskin.ops import to_uint8
    from gpuskin.report.stack_thumbnails import depth_colours

    ramp = depth_colours(np.linspace(0, 1, 64)[None], 0, 1)
    pictures: dict[str, object] = {"scale": image_uri(ramp)}
    if frame is not None and estimate is not None:
        latest = Image.fromarray(to_uint8(frame)).reduce(max(max(frame.shape) // PICTURE_SIDE, 1))
        pictures["latest"] = image_uri(np.asarray(latest))
        if (known := np.isfinite(estimate.preview)).any():
            top, bottom = estimate.preview[known].min(), estimate.preview[known].max()
            tiles = depth_colours(estimate.preview, top, max(bottom, top + 1))
            surface = Image.fromarray(tiles).resize(latest.size, Image.Resampling.BILINEAR)
            pictures |= {"surface": image_uri(np.asarray(surface)), "top": top, "bottom": bottom}
    state = {"problem": problem, "earlier": earlier, "ending": ending}
    return render("rcm/live.html", title=title, summary={}, estimate=estimate, **state, **pictures)

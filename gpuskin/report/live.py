"""The page that an operator watches during acquisition. It must be quick, so it has no plots."""

import numpy as np
from PIL import Image

from gpuskin.ops import to_uint8
from gpuskin.rcm import LiveEstimate
from gpuskin.report.page import image_uri, render

SIDE = 500
UNKNOWN_COLOUR = (213, 216, 220)


def live_page(
    title: str, frame: np.ndarray | None, estimate: LiveEstimate | None, ending: str | None
) -> str:
    """Return the page for the latest `frame`, which refreshes itself unless it has an `ending`."""
    from matplotlib import colormaps

    def colours(share: np.ndarray) -> np.ndarray:
        return np.asarray(colormaps["viridis_r"](share, bytes=True))[..., :3].copy()

    pictures: dict[str, object] = {"scale": image_uri(colours(np.linspace(0, 1, 64)[None]))}
    if frame is not None and estimate is not None:
        latest = Image.fromarray(to_uint8(frame)).reduce(max(max(frame.shape) // SIDE, 1))
        pictures["latest"] = image_uri(np.asarray(latest))
        if (known := np.isfinite(estimate.preview)).any():
            top, bottom = estimate.preview[known].min(), estimate.preview[known].max()
            tiles = colours((estimate.preview - top) / max(bottom - top, 1))
            tiles[~known] = UNKNOWN_COLOUR
            surface = Image.fromarray(tiles).resize(latest.size, Image.Resampling.BILINEAR)
            pictures |= {"surface": image_uri(np.asarray(surface)), "top": top, "bottom": bottom}
    return render(
        "live.html", title=title, summary={}, estimate=estimate, ending=ending, **pictures
    )

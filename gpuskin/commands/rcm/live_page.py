"""The page that an operator watches during ``rcm live``."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from gpuskin.ops import to_uint8
from gpuskin.rcm import LiveEstimate
from gpuskin.report.page import image_uri, render
from gpuskin.report.stack_thumbnails import DEPTH_COLOURS, depth_colours
from gpuskin.report.study import link_to

LIVE_PAGE = "live.html"
PICTURE_SIDE = 500
# A page this old tells the operator that the command may have stopped.
OLD_SECONDS = 10
SCALE_BARS_UM = (10, 20, 50, 100, 200, 500)


@dataclass(frozen=True, kw_only=True)
class Saved:
    """How a stack has ended: its result, with the path of its `report`, or else its `error`."""

    slices: int = 0
    figures: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    report: str | None = None
    error: str | None = None


def page(
    title: str,
    latest: tuple[np.ndarray, LiveEstimate, float] | None = None,
    *,
    problem: str | None = None,
    saved: Mapping[str, Saved] | None = None,
    current: str | None = None,
    table: str | None = None,
    starting: bool = False,
    ended: bool = False,
) -> str:
    """Return the page. It must be quick, so it has no plots.

    Parameters
    ----------
    title : str
    latest : (ndarray, LiveEstimate, float), optional
        The latest slice, the estimate with it, and the pixel size in µm.
    problem : str, optional
        Why the next slice cannot be taken or, if the command has `ended`, what stopped it.
    saved : mapping of str to Saved, optional
        The stacks so far, by name.
    current : str, optional
        The name of the stack that `latest` belongs to, if that stack is saved.
    table : str, optional
        The path of a visit's report.
    starting, ended : bool
        Whether the command is not ready yet, or has ended.
    """
    saved = saved or {}
    result = saved.get(current or "")
    return render(
        "rcm/live.html",
        title=title,
        summary={},
        estimate=latest and latest[1],
        pictures=latest and _pictures(*latest),
        problem=problem or (result and result.error),
        saved=saved,
        result=None if result is None or result.error else result,
        table=table,
        starting=starting,
        ended=ended,
        written_ms=round(1000 * time.time()),
        old_seconds=OLD_SECONDS,
        link_to=link_to,
    )


def _pictures(frame: np.ndarray, estimate: LiveEstimate, pixel_size: float) -> dict[str, Any]:
    latest = Image.fromarray(to_uint8(frame)).reduce(max(max(frame.shape) // PICTURE_SIDE, 1))
    width_um = frame.shape[1] * pixel_size
    bar_um = min(SCALE_BARS_UM, key=lambda length: abs(length - width_um / 5))
    pictures = {"latest": image_uri(np.asarray(latest)), "bar_um": bar_um, "width_um": width_um}
    if (known := np.isfinite(estimate.preview)).any():
        top, bottom = estimate.preview[known].min(), estimate.preview[known].max()
        bottom = max(bottom, top + 1)
        tiles = depth_colours(estimate.preview, top, bottom)
        surface = Image.fromarray(tiles).resize(latest.size, Image.Resampling.BILINEAR)
        ramp = image_uri(depth_colours(np.linspace(0, 1, 64)[None], 0, 1))
        pictures |= {
            "surface": image_uri(np.asarray(surface)),
            "ramp": ramp,
            "top": top,
            "bottom": bottom,
            "key": {f"{top:.0f} µm": DEPTH_COLOURS[0], f"{bottom:.0f} µm": DEPTH_COLOURS[-1]},
        }
    return pictures

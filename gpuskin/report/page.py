"""Turning templates, figures and arrays into one HTML file that works offline."""

from __future__ import annotations

import base64
import functools
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import jinja2
    import numpy as np
    from matplotlib.figure import Figure

BLUE, ORANGE, GREY, INK = "#1c4f8f", "#c8501e", "#a8b0bd", "#1c2330"


@functools.cache
def _templates() -> jinja2.Environment:
    import jinja2

    shared, own = (
        jinja2.PackageLoader("gpuskin.report"),
        jinja2.PackageLoader("gpuskin", "commands"),
    )
    return jinja2.Environment(
        loader=jinja2.ChoiceLoader([shared, own]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render(template: str, **content: Any) -> str:
    """Fill a template, such as ``rcm/dej.html``. Every string is escaped for HTML."""
    return _templates().get_template(template).render(**content)


def new_figure(width: float, height: float) -> Figure:
    """Return an empty figure, sized in inches, without using pyplot's global state."""
    from matplotlib.figure import Figure

    return Figure((width, height), dpi=110, layout="constrained")


def _data_uri(content: bytes | bytearray, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def figure_uri(figure: Figure) -> str:
    """Return `figure` as a PNG for an ``<img src>``."""
    content = io.BytesIO()
    figure.savefig(content, format="png", pil_kwargs={"compress_level": 3})
    return _data_uri(content.getvalue(), "png")


def image_uri(pixels: np.ndarray, quality: int = 80) -> str:
    """Return a ``uint8`` grey or RGB image as a JPEG for an ``<img src>``."""
    import numpy as np
    from imagecodecs import jpeg8_encode  # Unlike Pillow, it lets other threads run.

    return _data_uri(jpeg8_encode(np.ascontiguousarray(pixels), quality), "jpeg")


def thumbnail(
    label: str,
    pixels: np.ndarray,
    size: Sequence[float] | np.ndarray,
    *,
    unit: str = "µm",
    stretched: bool = False,
    lines: Mapping[str, np.ndarray] | None = None,
    key: Mapping[str, Any] | None = None,
    legend: Mapping[str, str] | None = None,
) -> dict[str, Any]:
    """Return a small picture for ``thumbnail`` in ``figures.js``, which adds its scale bar.

    Parameters
    ----------
    label : str
    pixels : ndarray of uint8, (y, x) or (y, x, 3)
    size : (float, float)
        The height and width of the area shown, in `unit`.
    stretched : bool
        Whether it fills a fixed box, with a scale for each axis, as a cut through a stack does.
    lines : mapping of str to ndarray, optional
        For each colour, a line's distances from the top, in `unit`, at even steps. NaN is a gap.
    key : mapping, optional
        A colour bar's ``colours``, and the texts at its ``top`` and ``bottom``.
    legend : mapping of str to str, optional
        Colours by their meaning. They are drawn under the picture when it is saved.
    """
    return {
        "label": label,
        "image": image_uri(pixels),
        "size": [float(side) for side in size],
        "unit": unit,
        "stretched": stretched,
        "lines": [{"colour": one, "depths": script_array(y)} for one, y in (lines or {}).items()],
        "key": key,
        "legend": legend or {},
    }


def script_array(values: np.ndarray, decimals: int = 1) -> list[Any]:
    """Return `values` as nested lists for a page's script, with None for NaN."""
    import numpy as np

    return np.where(np.isfinite(values), values.astype(float).round(decimals), None).tolist()  # type: ignore[call-overload]

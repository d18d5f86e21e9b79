"""Options that several ``mosaic`` commands take."""

import re

import typer

from gpuskin.errors import UsageError
from gpuskin.study import Item

GRID = typer.Option(metavar="ROWSxCOLS", help="Rows and columns of tiles.")
# From oil immersion to a 1× objective. A size that is given in nm or mm falls outside this range.
PIXEL_RANGE_UM = (0.03, 25.0)


def grid_of(text: str) -> tuple[int, int]:
    """Return the rows and columns that ``--grid`` states."""
    found = re.fullmatch(r" *([1-9][0-9]{0,3}) *[xX×] *([1-9][0-9]{0,3}) *", text)
    if not found:
        raise UsageError(f"--grid takes ROWSxCOLS, such as 8x12, not {text!r}")
    return int(found[1]), int(found[2])


def share_of(percent: float) -> float:
    """Return the share of a tile that ``--overlap`` states."""
    if 0 < percent < 1:
        raise UsageError(f"--overlap is in per cent, from 1, or 0; write {100 * percent:g}")
    return percent / 100


def check_pixel_size(pixel_size: float | None, source: str = "--pixel-size") -> None:
    """Refuse a ``--pixel-size`` that no microscope has, such as one in mm or nm."""
    least, most = PIXEL_RANGE_UM
    if pixel_size is not None and not least <= pixel_size <= most:
        raise UsageError(
            f"{source} is {pixel_size:g} µm, but a mosaic's is {least:g} to {most:g} µm;"
            " check its unit"
        )


def pixel_size_for(item: Item, flag: float | None) -> float | None:
    """Return the pixel size that the sheet or else the flag gives an item, if any."""
    pixel_size = item.spacing.get("pixel_size", flag)
    check_pixel_size(pixel_size, f"{item.path}: the sheet's pixel_size")
    return pixel_size

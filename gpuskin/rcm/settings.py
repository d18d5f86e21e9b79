"""The numbers that describe skin to the DEJ method."""

from dataclasses import asdict, dataclass

from gpuskin.errors import require_positive


@dataclass(frozen=True, kw_only=True)
class DEJSettings:
    """What the method assumes of skin. Lengths are in µm.

    Attributes
    ----------
    thinnest_epidermis_um : float
        From the skin's surface. A fall in texture above this is taken for the end of the stratum
        corneum, which is 11 to 18 µm thick on the arm and trunk (doi:10.1080/00015550310015419).
        Raise it for a thicker stratum corneum.
    widest_band_um : float
        Fibres begin within this distance of the junction. A real stack had 15 to 20 µm.
    step_window_um : float
        The fall in the cells' texture is measured over about this depth to each side. Speckle
        lasts about as long, so a shorter window is noisier and a longer one blurs.
    neighbour_step_um : float
        How far neighbouring tiles may differ in depth. The filter expects relief in proportion to
        it, so lowering it smooths the surface.
    relief_um : float
        The SD of the first, rough surface about the skin's overall shape. Lowering it misses tall
        papillae.
    """

    thinnest_epidermis_um: float = 28.0
    widest_band_um: float = 40.0
    step_window_um: float = 8.0
    neighbour_step_um: float = 6.5
    relief_um: float = 20.0

    def __post_init__(self) -> None:
        require_positive(**asdict(self))

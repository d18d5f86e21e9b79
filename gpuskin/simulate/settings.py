"""What is simulated: the skin and the microscope."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Skin:
    """What the tissue is like. The defaults give a cleaner image than real skin does.

    Attributes
    ----------
    melanin : float
        Pigment of the basal cells, from 0 (fair) to 1 (dark).
    thickness : float
        Mean depth of the DEJ below the skin's surface, µm.
    relief : float
        Height of the tallest papillae, µm; 0 gives a flat junction.
    ridge_width : float
        If above 0, the papillae are packed, with rete ridges of this width between them, µm.
    cell_size : float
        Spacing of the spinous cells, µm.
    collagen : float
        Brightness of the fibres; 1 is usual.
    ground : float
        Reflectance of the dermis between its fibres; the epidermis has 1.
    wrinkles : int
        Furrows that cross the field.
    corneum : float
        Thickness of the stratum corneum, µm.
    nuclei : float
        Contrast of the nuclei, from 0 (none show) to 1 (a clear honeycomb).
    speckle, cell_mottle : float
        Texture that lasts in depth: in all tissue, and among the cells alone. 0 is none, and 1 is
        as in a real stack.
    basal_mottle : float
        The share of `cell_mottle` that the basal layer has. Without pigment it shows less.
    patches : float
        The share of the field in which `cell_mottle` is weak low down and strong higher up.
    flakes : float
        Bright flakes that lie on the surface and cast their pattern down, for each mm².
    band : float
        Thickness of the featureless dermis above the first fibres, µm.
    alignment : float
        From 0 (fibres run all ways) to 1 (one way).
    dome : float
        How far the skin falls from the middle of the field to the middle of its edges, µm.
    hairs, follicles : int
        Hairs lie on the skin, and shade what is under them.
    bright_cells : float
        Branched cells about the DEJ, for each mm².
    """

    melanin: float = 0.05
    thickness: float = 70.0
    relief: float = 28.0
    cell_size: float = 14.0
    collagen: float = 1.0
    ground: float = 0.65
    wrinkles: int = 0
    corneum: float = 12.0
    nuclei: float = 1.0
    speckle: float = 0.0
    cell_mottle: float = 0.0
    band: float = 0.0
    alignment: float = 0.0
    dome: float = 0.0
    hairs: int = 0
    follicles: int = 0
    bright_cells: float = 0.0
    ridge_width: float = 0.0
    basal_mottle: float = 1.0
    patches: float = 0.0
    flakes: float = 0.0


@dataclass(frozen=True)
class Microscope:
    """How the stack is taken.

    Attributes
    ----------
    size : int
        Width and height of a slice, px.
    slices : int
        Number of slices.
    pixel_size, z_step : float
        Spacing, µm.
    start : float
        Depth of the first slice below the skin's surface, µm; negative is above it.
    haze : float
        Blur and veiling light that grow with depth; 1 is usual.
    laser_control : float
        Share of the light lost with depth that the laser makes up, from 0 to 1.
    motion : float
        SD of the skin's movement from slice to slice, µm.
    grain : float
        SD of the multiplicative noise, which is new in each slice.
    grain_spread : float
        The share of a pixel's noise that its neighbour repeats; 0 is white.
    tilt : float
        Of the skin against the slices, degrees.
    auto_power : float
        How closely the laser holds a slice's mean brightness, from 0 to 1.
    power_steps : float
        The laser's power goes up and down by as much as this share, in runs of a few slices.
    glare : float
        Brightness of the window's reflection in the first slices; skin has 1.
    bubbles : int
        In the immersion fluid. Each shades what is under it.
    """

    size: int = 600
    slices: int = 60
    pixel_size: float = 0.5
    z_step: float = 1.5
    start: float = 20.0
    haze: float = 1.0
    laser_control: float = 0.8
    motion: float = 1.0
    grain: float = 0.15
    grain_spread: float = 0.4
    tilt: float = 0.0
    auto_power: float = 0.0
    power_steps: float = 0.0
    glare: float = 0.0
    bubbles: int = 0


# The skin and microscope whose texture in depth matches the one real stack measured; see
# docs/simulator.md.
REALISTIC_SKIN = Skin(
    melanin=0.1,
    thickness=62.0,
    relief=16.0,
    collagen=1.3,
    ground=1.0,
    nuclei=0.25,
    speckle=1.0,
    cell_mottle=1.0,
    band=18.0,
    alignment=0.6,
    dome=10.0,
    hairs=1,
    bright_cells=120.0,
)
REALISTIC_MICROSCOPE = Microscope(
    size=400, slices=88, pixel_size=0.92, start=-3.0, grain=0.27, grain_spread=0.1, auto_power=0.8
)
SKIN_TYPES = {"fair": Skin(melanin=0.05), "dark": Skin(melanin=0.9), "realistic": REALISTIC_SKIN}


def microscope_for(skin: Skin | str) -> Microscope:
    """Return the microscope that images `skin` unless another is given."""
    return REALISTIC_MICROSCOPE if skin == "realistic" else Microscope()

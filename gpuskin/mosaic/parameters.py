"""The tunable numbers of stitching and of texture maps."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StitchParameters:
    """How `stitch` searches, judges and blends. The defaults were chosen on simulated scans.

    Attributes
    ----------
    max_overlap : float
        The largest overlap that is searched at first, as a share of a tile.
        A seam with no certain match is then searched up to 0.9.
    max_sideways : float
        The largest offset along a seam, likewise. The wider search reaches 0.4.
    noise_evidence : float
        In SDs of the correlation of unrelated tiles. Their best of all offsets reaches about this.
    possible_evidence : float
        From here a match is believed if other seams agree with it.
    certain_evidence : float
        From here it is believed alone. Raise the three if tiles with repeating patterns are
        misplaced, and lower them if faint seams are missed.
    nearby_evidence : float
        What is needed near the usual offset, where noise has few offsets to try.
    min_held : float
        A grid that only the images suggest must hold at this share of its seams.
    gain_sd, shading_sd : float
        Prior SDs of a tile's log gain, and of each term of the log shading. Higher values correct
        more, and take more of the tissue's own brightness for shading.
    blend_steepness : float
        A tile's weight rises by e to this power across the overlap. At 16, tiles mix over a seventh
        of it. A wider mix averages the grain away, and draws the grid in every texture map.
    """

    max_overlap: float = 0.55
    max_sideways: float = 0.2
    noise_evidence: float = 4.2
    possible_evidence: float = 5.5
    certain_evidence: float = 8.0
    nearby_evidence: float = 4.5
    min_held: float = 0.9
    gain_sd: float = 0.2
    shading_sd: float = 0.2
    blend_steepness: float = 16


@dataclass(frozen=True, kw_only=True)
class TextureParameters:
    """How `map_texture` reduces and clusters cells. The defaults were chosen on simulated scans.

    Attributes
    ----------
    kmeans_components, hdbscan_components : int
        Principal components that are clustered. Densities need fewer dimensions than means do.
    smallest_share : float
        HDBSCAN's smallest cluster, as a share of the cells.
    density_neighbours : int
        The neighbours that set a cell's density.
    min_prominence, clear_prominence : float
        A cluster's prominence is its cells' mean density over the density at which it parts from
        its neighbour. HDBSCAN splits even pure noise, mostly into clusters under 1.1 and seldom
        past 1.2. So a cluster needs the first value, and a map has none unless one has the second.
    """

    kmeans_components: int = 6
    hdbscan_components: int = 3
    smallest_share: float = 0.02
    density_neighbours: int = 10
    min_prominence: float = 1.1
    clear_prominence: float = 1.3

"""The tunable numbers of the three segmentation methods.

Lengths are in pixels at the working size. The defaults were chosen on ISIC 2017's training images;
docs/methods/segmentation.md says how. A span gives where an effect begins and is full.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

Span = tuple[float, float]


@dataclass(frozen=True, kw_only=True)
class LearnedParameters:
    """Where the network looks, and how its probabilities become an outline.

    Attributes
    ----------
    closer_looks : tuple of float
        After the whole field, it sees boxes this many times as wide as the lesion.
    smallest_look : float
        No box is narrower than this share of the field.
    level, wide_level : float
        The share of the highest probability that counts as lesion: for most lesions, and for those
        that are faint or fill the frame. A lower level gives a wider outline.
    faint_contrast : span
        A lesion is faint as its contrast, the log ratio of the skin's blue to its own, falls.
    filling_rim : span
        It fills the frame as the mean probability along the field's edge rises.
    large_share, clear_contrast : span
        It is trimmed as its share of the field, and its contrast, rise.
    trim_depth : float
        Trimming reaches at most this share of the lesion's radius. 0 turns it off.
    trim_level, trim_colour_weight : float
        There a pixel stays if its probability, plus this weight times its darkness between the
        skin's 0 and the lesion's 1, reaches this level.
    """

    closer_looks: tuple[float, ...] = (1.7, 2.5)
    smallest_look: float = 0.27
    level: float = 0.5
    wide_level: float = 0.3
    faint_contrast: Span = (0.4, 0.15)
    filling_rim: Span = (0.15, 0.35)
    large_share: Span = (0.08, 0.15)
    clear_contrast: Span = (0.3, 0.5)
    trim_depth: float = 0.12
    trim_level: float = 0.92
    trim_colour_weight: float = 0.5


class BoundaryTerms(NamedTuple):
    """What `polar` measures of a division into lesion and skin, or the power that each gets.

    Attributes
    ----------
    colour : float
        The mean earth mover's distance between the sides.
    texture : float
        The mean texture gradient along the boundary.
    balance : float
        The product of the sides' areas.
    centring : float
        How much nearer to the centre the lesion lies.
    pigment : float
        How much darker it is in blue.
    length : float
        The boundary's length, over the square root of the lesion's area.
    """

    colour: float
    texture: float
    balance: float
    centring: float
    pigment: float
    length: float


@dataclass(frozen=True, kw_only=True)
class PolarParameters:
    """Zhou's method. The two counts are his; he leaves the rest open.

    Attributes
    ----------
    clusters, super_regions : int
        Of the first and the second round of k-means++.
    radius_weight : float
        L*a*b* units for the distance from the field's centre to its corner.
    powers : BoundaryTerms
        A division's merit is the product of its terms, raised to these.
    """

    clusters: int = 30
    super_regions: int = 6
    radius_weight: float = 15.0
    powers: BoundaryTerms = BoundaryTerms(  # noqa: RUF009 - it is a tuple
        colour=0.5, texture=0.5, balance=1.5, centring=0.5, pigment=1, length=-0.5
    )


@dataclass(frozen=True, kw_only=True)
class ThresholdParameters:
    """Dolonius's method. He gives none of these.

    Attributes
    ----------
    smoothing : float
        The SD of the blur.
    inner_radius : float
        Otsu's threshold is found within this radius, of which the field's corner has 1.
    widening : float
        The threshold is moved this share of the way to the skin's level, since a lesion's rim is
        paler than its mean.
    shaded_radius, corner_shade : float
        Where the lesion touches the border, a pixel must be darker to count from this radius on,
        and in the corner by this many times the contrast. That keeps a vignette's shadow out.
    """

    smoothing: float = 2.0
    inner_radius: float = 0.8
    widening: float = 0.28
    shaded_radius: float = 0.6
    corner_shade: float = 3.0


@dataclass(frozen=True, kw_only=True)
class SegmentParameters:
    """The parameters of each method. The network judges all three, so it always uses its own."""

    learned: LearnedParameters = field(default_factory=LearnedParameters)
    polar: PolarParameters = field(default_factory=PolarParameters)
    threshold: ThresholdParameters = field(default_factory=ThresholdParameters)

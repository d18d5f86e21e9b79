"""The junction while the stack is still being taken."""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from gpuskin.backend import Array, backend_for, to_host
from gpuskin.choices import Device, Skin
from gpuskin.errors import InputError, require_positive
from gpuskin.ops import Registration, TextureFeatures, grey_range, to_uint8
from gpuskin.ops.grey import GreyRange, as_images
from gpuskin.rcm.dej import PreparedStack
from gpuskin.rcm.junction.fitter import JunctionFitter, check_skin
from gpuskin.rcm.junction.model import DEJModel, features_for
from gpuskin.rcm.measures.upper import check_surface_at
from gpuskin.rcm.result import DEJResult
from gpuskin.rcm.settings import DEJSettings
from gpuskin.rcm.tissue.profiles import (
    CODES_PER_LOG,
    DARK_GREY,
    FIELD_RANGE_UM,
    Profiler,
    Profiles,
    joined,
)
from gpuskin.rcm.tissue.surface import DARKEST_SKIN, VOID_SHARE
from gpuskin.rcm.verdict.rules import Quality, is_emerging

# The running estimate pools features to about this many tiles a side, and this step in depth.
QUICK_TILES = 19
QUICK_Z_STEP_UM = 3.0
# A field of up to this many tiles a side is not pooled, as the verdict needs all its tiles.
UNPOOLED_TILES = 32
# Past this depth the step is 1.5 times as large, so that a fit's time stays constant.
DEEP_UM = 100.0
# The stack is deep enough when this share of the field has shown this much dermis.
ENOUGH_SHARE, ENOUGH_DERMIS_UM = 0.95, 8.0
# An uncertain tile must show up to twice as much, by this many of its SDs.
ENOUGH_SDS = 3.0
# Noise lifts an uncertain tile into the stack more often than it sinks one. So a tile counts as
# dermis only when it is passed by this many of its SDs, which are held under this width.
DERMIS_SDS, WIDEST_SD_UM = 0.3, 12.0
# A first slice is inside the skin if more than this share of it is lit. Hairs may shade the rest.
INSIDE_SHARE = 0.85
# Glare has only the grain's texture, whose energy at 20 µm is about 0.14 of that at 7.5 µm.
GRAIN_COARSENESS = 0.25
STARTS_INSIDE = (
    "the stack begins inside the skin, so its thickness may not be measurable; start again about "
    "10 µm higher, where the first slice is mostly dark"
)


@dataclass(frozen=True)
class LiveEstimate:
    """What is known after one more slice.

    Attributes
    ----------
    slice : int
        Its index, from 0.
    depth_um : float
        Its depth.
    dermis_fraction : float
        The share of the field, wrinkles and shadows aside, that is dermis at that depth. It may
        rise while `quality` is still ``none``.
    dej_mean_um, mosaic_depth_um : float or None
        The mean and median depth of the junction, where it has been reached.
    latency_ms : float
        The time that `LiveDEJ.push` took.
    deep_enough : bool
        Nearly the whole field is in dermis, so acquisition can stop. Once true, it stays so.
    quality : {"good", "check", "none"}
        The verdict on the running estimate, as in `DEJResult`.
    warnings : tuple of str
        What the operator can still mend, such as a stack that begins inside the skin.
    preview : ndarray, (rows, cols)
        The coarse surface that these figures come from, µm; NaN where unknown.
    """

    slice: int
    depth_um: float
    dermis_fraction: float
    dej_mean_um: float | None
    mosaic_depth_um: float | None
    latency_ms: float
    deep_enough: bool
    quality: Quality
    warnings: tuple[str, ...]
    preview: np.ndarray = field(repr=False)
    _full_fit: Callable[[float | None], DEJResult] = field(repr=False)

    @functools.cached_property
    def result(self) -> DEJResult:
        """What `locate_dej` gives for the slices up to this one. It is fitted on first use."""
        return self.locate()

    def locate(self, surface_at: float | None = None) -> DEJResult:
        """Return `result`, with a depth for the skin's surface as `locate_dej` takes it."""
        check_surface_at(surface_at)
        return self._full_fit(surface_at)

    @property
    def dej(self) -> np.ndarray:
        """The junction of `result`, ``(y, x)`` in µm."""
        return self.result.dej


class LiveDEJ:
    """Locates the junction slice by slice, from the top down.

    Creating one warms the kernels. Each slice is registered and featurised once.

    Parameters
    ----------
    pixel_size, z_step : float
        Spacing, µm.
    device, skin, model, settings
        As for `locate_dej`.
    shape : (int, int), optional
        The slices' size, if it is known. Their filters and FFT plans are then made in advance too.

    Attributes
    ----------
    frames : list of ndarray
        The slices so far, as they were pushed.

    Examples
    --------
    >>> from gpuskin.simulate import Microscope, simulate_stack
    >>> scan = simulate_stack("dark", Microscope(size=200, slices=32, pixel_size=1, z_step=3))
    >>> live = LiveDEJ(pixel_size=1, z_step=3)
    >>> estimate = next(e for e in map(live.push, scan.stack) if e.deep_enough)
    >>> estimate.dej.shape
    (200, 200)
    """

    def __init__(
        self,
        pixel_size: float,
        z_step: float,
        device: Device = "auto",
        skin: Skin = "auto",
        model: DEJModel | None = None,
        *,
        settings: DEJSettings | None = None,
        shape: tuple[int, int] | None = None,
    ) -> None:
        check_skin(skin)
        require_positive(pixel_size=pixel_size, z_step=z_step)
        self._pixel_size, self._z_step = pixel_size, z_step
        self._skin, self._model, self._settings = skin, model, settings or DEJSettings()
        self._backend = backend_for(device, like="frame")
        self.reset()
        # Unrelated noise also takes registration down its rarer paths.
        side = min(max(math.ceil(2 * FIELD_RANGE_UM[0] / pixel_size), 32), 1024)
        height, width = shape or (side, side)
        for frame in np.random.default_rng(0).integers(0, 256, (4, height, width), np.uint8):
            self.push(frame)
        self.reset()

    def reset(self) -> None:
        """Forget all slices, to start on another stack."""
        self.frames: list[np.ndarray] = []
        self._levels: GreyRange | None = None
        self._deep_enough = self._starts_inside = False

    def push(self, frame: Array) -> LiveEstimate:
        """Take the next ``(y, x)`` slice, and return the estimate with it."""
        started = time.perf_counter()
        frame = np.array(to_host(as_images(frame, 2)))
        if self.frames and frame.shape != self.frames[0].shape:
            raise InputError(f"a slice of {frame.shape} follows ones of {self.frames[0].shape}")
        with self._backend.active():
            # A black first slice hides the bit depth. Starting again keeps the offline result.
            if (levels := grey_range([*self.frames, frame])) != self._levels:
                self._start(frame.shape, levels)
            self._add(frame)
            self.frames.append(frame)
            preview, in_dermis, settled, quality = self._quick_fit()
        self._deep_enough |= settled >= ENOUGH_SHARE
        depths = preview[np.isfinite(preview)]
        full_fit = functools.partial(
            self._full_fit, list(self._profiler.batches), self._profiler.registrar.result, frame
        )
        return LiveEstimate(
            slice=len(self.frames) - 1,
            depth_um=(len(self.frames) - 1) * self._z_step,
            dermis_fraction=in_dermis,
            dej_mean_um=float(depths.mean()) if depths.size else None,
            mosaic_depth_um=float(np.median(depths)) if depths.size else None,
            latency_ms=1000 * (time.perf_counter() - started),
            deep_enough=self._deep_enough,
            quality=quality,
            warnings=(STARTS_INSIDE,) * self._starts_inside,
            preview=preview,
            _full_fit=full_fit,
        )

    def _start(self, shape: tuple[int, ...], levels: GreyRange) -> None:
        features = features_for(self._model)
        self._profiler = Profiler(self._backend, shape, self._pixel_size, self._z_step, features)
        self._levels = levels
        self._pooled: list[Profiles] = []
        self._groups: dict[tuple[int, int], Profiles] = {}
        for frame in self.frames:
            self._add(frame)

    def _add(self, frame: np.ndarray) -> None:
        profiles = self._profiler.push(self._backend.put(to_uint8(frame[None], self._levels)))
        # The running fit is too small to be worth a GPU's launches.
        features = replace(profiles.features, values=to_host(profiles.features.values))
        on_host = replace(profiles, features=features, in_view=to_host(profiles.in_view))
        if not self._pooled:
            self._starts_inside = _is_inside_skin(on_host)
        self._pooled.append(_pool_tiles(on_host))

    def _group(self, first: int, count: int) -> Profiles:
        """Return the mean of `count` slices, which later fits will need again."""
        if (first, count) not in self._groups:
            self._groups[first, count] = _pool_slices(joined(self._pooled[first:][:count]), count)
        return self._groups[first, count]

    def _quick_fit(self) -> tuple[np.ndarray, float, float, Quality]:
        """Return a coarse surface, the shares in dermis and well into it, and the verdict."""
        # Slices are grouped from the newest, which must always count.
        step = QUICK_Z_STEP_UM * (1.5 if len(self.frames) * self._z_step > DEEP_UM else 1)
        group = min(max(int(step / self._z_step + 0.2), 1), len(self.frames))
        skipped = len(self.frames) % group
        profiles = joined(
            [self._group(at, group) for at in range(skipped, len(self.frames), group)]
        )
        with backend_for("cpu").active():
            fitter = JunctionFitter(profiles, self._skin, self._model, self._settings, rounds=1)
            tiles, verdict = fitter.fit()
        depth = tiles.depth + (skipped + (group - 1) / 2) * self._z_step
        under = (len(self.frames) - 1) * self._z_step - depth
        visible = ~(fitter.masks.wrinkle | fitter.masks.shadow)
        in_dermis = 0.0
        if not verdict.reason or is_emerging(verdict):
            margin = DERMIS_SDS * np.minimum(tiles.spread, WIDEST_SD_UM)
            in_dermis = float(np.mean((under > margin)[visible]))
        if verdict.reason:
            return np.full_like(depth, np.nan), in_dermis, 0.0, verdict.quality
        # Until dermis shows, the edge may be the stratum corneum's, with the junction to come.
        enough: Array = ENOUGH_DERMIS_UM if verdict.confirmed else self._settings.widest_band_um
        enough = np.maximum(enough, np.minimum(ENOUGH_SDS * tiles.spread, 2 * ENOUGH_DERMIS_UM))
        settled = float(np.mean((under > enough)[visible]))
        return np.where(tiles.known, depth, np.nan), in_dermis, settled, verdict.quality

    def _full_fit(
        self,
        batches: list[Profiles],
        registration: Registration,
        frame: np.ndarray,
        surface_at: float | None,
    ) -> DEJResult:
        with self._backend.active():
            options = self._skin, self._model, self._settings, surface_at
            return PreparedStack(
                joined(batches), registration, frame.shape, self._pixel_size, *options
            ).locate()


def _is_inside_skin(profiles: Profiles) -> bool:
    """Tell whether a first slice shows tissue nearly all over, and neither fluid nor glare."""
    features = profiles.features
    grey = DARK_GREY * np.expm1(features["moment_mean"] / CODES_PER_LOG)
    lit = grey > max(VOID_SHARE * np.percentile(grey, 90), DARKEST_SKIN)
    coarseness = np.median(features["gabor_16_energy"] / (features["gabor_6_energy"] + 1e-6))
    return bool(lit.mean() > INSIDE_SHARE and coarseness > GRAIN_COARSENESS)


def _pool_tiles(profiles: Profiles) -> Profiles:
    """Average squares of tiles, so that the cost of a fit does not grow with the field."""
    count, rows, columns = profiles.in_view.shape
    side = math.sqrt(rows * columns)
    size = round(side / QUICK_TILES) if side > UNPOOLED_TILES else 1
    size = min(size, rows // 2, columns // 2)
    rows, columns = rows // size, columns // size

    def blocks(values: Array) -> Array:
        whole = values[:, : rows * size, : columns * size]
        return whole.reshape(count, rows, size, columns, size, *values.shape[3:])

    values = blocks(profiles.features.values).mean(axis=2).mean(axis=3)
    features = TextureFeatures(values, profiles.features.names)
    in_view = blocks(profiles.in_view).all(axis=(2, 4))
    return Profiles(features, in_view, profiles.z_step, profiles.tile * size)


def _pool_slices(profiles: Profiles, group: int) -> Profiles:
    values, in_view = profiles.features.values, profiles.in_view
    return replace(
        profiles,
        features=replace(
            profiles.features, values=values.reshape(-1, group, *values.shape[1:]).mean(axis=1)
        ),
        in_view=in_view.reshape(-1, group, *in_view.shape[1:]).all(axis=1),
        z_step=profiles.z_step * group,
    )

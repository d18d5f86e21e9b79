"""The terms that the junction is fitted to: those of the cues, and of a trained model."""

from typing import NamedTuple

import numpy as np

from gpuskin.backend import Array
from gpuskin.choices import Skin
from gpuskin.rcm.junction.ceiling import find_ceiling
from gpuskin.rcm.junction.evidence import clarity_of, structure_evidence, texture_evidence
from gpuskin.rcm.junction.fit import Field, mean_depth, overall_shape, rough_belief
from gpuskin.rcm.junction.layer_model import LayerModel
from gpuskin.rcm.junction.level import is_pigmented
from gpuskin.rcm.junction.model import DEJModel
from gpuskin.rcm.junction.section import Section
from gpuskin.rcm.tissue.cues import Cues

# The evidence shows the junction under a Gaussian blur of these SDs. Pigment is seen in a tile's
# own brightness, nuclei and fine fibres through filters, and mottle only over several tiles.
PIGMENTED_BLUR_UM, HONEYCOMB_BLUR_UM, MOTTLE_BLUR_UM = 5.5, 8.0, 11.0


class Terms(NamedTuple):
    """What one fit is given.

    Attributes
    ----------
    evidence : array, (candidates, tiles), or 0
    layers : LayerModel
    blur_um : float
        The SD of the evidence's lateral blur.
    cut : array, (z, tiles), or None
        The cells' log energy that lay above the `Ceiling`, by which jumps are found.
    shape : ndarray, (rows, cols), or None
        The overall shape by `evidence`, if it is known already.
    fades : bool
        Whether the image fades into noise.
    """

    evidence: Array
    layers: LayerModel
    blur_um: float
    cut: Array | None = None
    shape: np.ndarray | None = None
    fades: bool = False


class TermMaker:
    """Makes the `Terms` of one stack, for whichever layer a prior points to.

    Attributes
    ----------
    clarity : Clarity
    by_cues : bool
        False if a model takes the place of the cues.
    odds : array, (z, tiles), or None
        The model's log-odds of dermis.
    """

    def __init__(self, cues: Cues, field: Field, model: DEJModel | None, skin: Skin) -> None:
        self._cues, self._field, self._skin = cues, field, skin
        self.clarity = clarity_of(cues)
        self.by_cues = model is None or model.checked_by_cues
        blurs = MOTTLE_BLUR_UM, HONEYCOMB_BLUR_UM
        self._blur_um = float(np.interp(self.clarity.honeycomb, (0, 1), blurs))
        self._fixed: Array = 0
        self.odds = None
        if model is not None and model.features:
            self.odds = model.odds(cues)
            self._fixed = model.evidence(self.odds, cues, field.grid)
        if self.by_cues:
            self._fixed += structure_evidence(cues, self.clarity, field.grid, field.settings)

    def under(self, prior: Array) -> Terms:
        """Return all terms, with the ceiling set by the likeliest surface under `prior`."""
        cues, grid = self._cues, self._field.grid
        if not self.by_cues:
            return self.layers_alone()._replace(evidence=self._fixed)
        evidence = self._with_texture(cues.cell_energy)
        shape = overall_shape(evidence + prior, self._field)
        belief = rough_belief(evidence + prior, shape, self._field)
        rough = Section.along(mean_depth(belief, self._field), cues, grid)
        pigmented = is_pigmented(rough) if self._skin == "auto" else self._skin == "dark"
        blur_um = PIGMENTED_BLUR_UM if pigmented else self._blur_um
        # Under a clear honeycomb the cells' energy does not mark the junction.
        ceiling = find_ceiling(cues, rough, grid, weight=1 - self.clarity.honeycomb)
        if ceiling is None:
            return self.layers_alone()._replace(evidence=evidence, blur_um=blur_um, shape=shape)
        excess = ceiling.excess
        layers = LayerModel(cues.without_energy(excess), cues.usable, grid)
        # Where pigment is heavy the basal layer itself lies above the ceiling, and is no jump.
        cut = None if pigmented else ceiling.cut
        evidence = self._with_texture(cues.cell_energy - excess)
        return Terms(evidence, layers, blur_um, cut, fades=ceiling.fades)

    def layers_alone(self) -> Terms:
        """Return the layer model with no other evidence, for marks to teach."""
        cues = self._cues
        return Terms(0, LayerModel(cues.sequences, cues.usable, self._field.grid), self._blur_um)

    def _with_texture(self, energy: Array) -> Array:
        if self.clarity.honeycomb == 1:  # Its weight is 0 there.
            return self._fixed
        grid, _, settings = self._field
        return self._fixed + texture_evidence(
            energy, self._cues.usable, self.clarity, grid, settings
        )

"""The outcome of a comparison of single thresholds, or of a user's model."""

from dataclasses import dataclass

import numpy as np

from ado_psychopy.data.values import normalize_name
from ado_psychopy.errors import InputError, build_choice_error
from ado_psychopy.models.base import ParameterSamples, PsychometricModel
from ado_psychopy.models.threshold import ThresholdModel
from ado_psychopy.utils.arrays import Array


@dataclass(frozen=True)
class ModelOutcome:
    """The summary `kind` of `model`. A threshold on the linear scale is compared as its log10."""

    model: PsychometricModel
    kind: str
    is_log2_frequency = False

    @classmethod
    def from_name(cls, model: PsychometricModel, name: str | None) -> "ModelOutcome":
        """The default is the model's first summary."""
        if not model.summary_names:
            raise InputError(f"The model {model.family} has no numeric parameter to compare.")
        kinds = {normalize_name(kind): kind for kind in model.summary_names}
        if name is not None and normalize_name(name) not in kinds:
            raise build_choice_error("outcome", name, model.summary_names)
        return cls(model, model.summary_names[0] if name is None else kinds[normalize_name(name)])

    @property
    def is_log10(self) -> bool:
        return isinstance(self.model, ThresholdModel) and self.model.settings.scale == "linear"

    @property
    def name(self) -> str:
        unit = self.model.unit_label if isinstance(self.model, ThresholdModel) else ""
        return "log10 " * self.is_log10 + self.kind + (f" ({unit})" if unit else "")

    @property
    def description(self) -> str:
        if not isinstance(self.model, ThresholdModel):
            return f"the parameter {self.kind} of the model {self.model.name}"
        if d_prime := self.model.threshold_d_prime:
            return f"the {self.name} at d' = {d_prime:.2f}, for a common slope"
        return f"the {self.name} at {100 * self.model.criterion:.3g}%, for a common slope"

    def convert_values(self, values: Array) -> Array:
        """Convert `values` of the summary to the scale on which they are compared."""
        return np.log10(values) if self.is_log10 else values

    def evaluate_samples(self, samples: ParameterSamples) -> Array:
        """Return the outcome of each of N `samples`, shape (N, 1)."""
        return self.convert_values(samples.compute_summary(self.kind))[:, None]

"""The default variation between participants, eyes and visits, for every use of the model."""

from ado_psychopy.hyperparameters import HYPERPARAMETERS

LEVEL_NAMES = ("participant", "eye", "visit")
_SDS: dict[str, float] = {
    name: getattr(HYPERPARAMETERS.population.variation, f"{name}_sd") for name in LEVEL_NAMES
}
# The SD of one eye's mean log10 sensitivity between visits, without measurement error.
DEFAULT_VISIT_SD = _SDS["visit"]
# How a population's variance is divided among levels that its data cannot separate.
DEFAULT_VARIANCE_FRACTIONS = {
    name: sd**2 / sum(other**2 for other in _SDS.values()) for name, sd in _SDS.items()
}

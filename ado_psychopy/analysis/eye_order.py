"""The order in which a visit tested the eyes, and the occluder that covered the other one.

An eye that was just behind an opaque patch is less sensitive for several minutes (Anderson and
McKendrick 2007), so a change of either is confounded with a change of the eye.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from ado_psychopy.study.records import SessionRecord

OCCLUDER_COVARIATE = "occluder"
TRANSLUCENT, OPAQUE = "translucent", "opaque"


@dataclass(frozen=True)
class EyeOrder:
    """`eyes` are the monocularly tested ones, in order. `occluder` is None if not recorded."""

    eyes: tuple[str, ...] = ()
    occluder: str | None = None

    @classmethod
    def from_records(cls, records: Sequence[SessionRecord]) -> "EyeOrder":
        """`records` are one visit's sessions, in the order in which they were stored."""
        # An imported session has no protocol, and its position says nothing of the order.
        monocular = [
            record for record in records if record.protocol and record.eye in ("left", "right")
        ]
        if not monocular:
            return cls()
        eyes = tuple(dict.fromkeys(str(record.eye) for record in monocular))
        return cls(eyes, monocular[0].covariates.get(OCCLUDER_COVARIATE))


def describe_order_change(previous: EyeOrder, current: EyeOrder) -> str:
    """Return a caveat if an eye's position or the occluder differs between two visits, else ""."""
    common_eyes, changes = set(previous.eyes) & set(current.eyes), []
    if any(previous.eyes.index(eye) != current.eyes.index(eye) for eye in common_eyes):
        changes.append(
            f"The order of the eyes changed: {current.eyes[0]} first, where it was "
            f"{previous.eyes[0]} first."
        )
    occluders = {previous.occluder, current.occluder}
    has_second_eye = any(common_eyes & set(order.eyes[1:]) for order in (previous, current))
    if has_second_eye and occluders == {TRANSLUCENT, OPAQUE}:
        changes.append(f"The occluder changed, from {previous.occluder} to {current.occluder}.")
    if changes and occluders != {TRANSLUCENT}:
        changes.append("An opaque patch can lower the second eye by 0.15 to 0.3 log units.")
    return " ".join(changes)

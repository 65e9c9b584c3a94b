"""Classification of columns by name, which determines whether they split sessions."""

import re
from functools import lru_cache
from typing import Literal

from ado_psychopy.data.values import normalize_name

ColumnKind = Literal[
    "occasion", "variable", "variable or frequency", "orientation", "bookkeeping", "other"
]

# The session label columns of the trial format, in display order.
LABEL_COLUMNS = ("participant", "session", "eye", "condition", "visit", "date")
# A study stores a column that was pooled on import under this prefix, so it splits no session.
POOLED_PREFIX = "pooled_"
UNSCORED_KINDS = ("practice", "voided", "undone")

_UNIT_SUFFIX = (
    r"(in)?(deg|degs|degrees?|dva|hz|cdm2|cdm|nits|td|cm|m|mm|px|pix|ms|s|sec|level|type)?"
)
_STIMULUS_PREFIX = "(stim|stimulus|target|gabor|grating|mean|background|viewing)?"
_INDEX_SUFFIX = "(id|no|nr|num|number|n|index|idx|count)?"
_TARGET_PATTERN = "target|(corr|correct|expected)(ans|answer|key|resp|response|side)"
_PATTERN_BY_KIND: dict[ColumnKind, str] = {
    "occasion": f"((test|visit|session|exam)?date|visit|timepoint|day|week|group){_INDEX_SUFFIX}|"
    "(participant|subject|observer|session)(id)?|eye|condition",
    "variable": f"{_STIMULUS_PREFIX}"
    "(ecc|eccen|eccentricity|polarangle|lum|luminance|illuminance|cue|cueing|"
    "precue|cuevalidity|attention|flicker|flickerrate|drift|tf|temporalfreq|temporalfrequency|"
    "filter|filterdensity|nd|noise|noisecontrast|noisecheck|glare|blur|defocus|adaptation|task|"
    f"viewing){_UNIT_SUFFIX}|viewingdistance{_UNIT_SUFFIX}",
    "variable or frequency": f"{_STIMULUS_PREFIX}"
    f"(size|diam|diameter|sigma|cycles){_UNIT_SUFFIX}|loop",
    "orientation": f"{_STIMULUS_PREFIX}"
    f"(ori|orient|orientation|angle|direction|position|pos|location){_UNIT_SUFFIX}",
    "bookkeeping": f"(trial|block|row|rep|repeat|repetition|frame|stair|staircase){_INDEX_SUFFIX}|"
    f"{_STIMULUS_PREFIX}(side|tilt|interval|letter){_UNIT_SUFFIX}|(stim|gabor|grating)phase|phase(deg|rad)|"
    f"{_TARGET_PATTERN}|kind|file|status|reference|ended|droppedframes|noiseseed|[xy]deg|"
    "(resp|response|answer|chosen|choice|key|keys|button)(key|keys|pressed|side)?|"
    "(rt|(response|reaction)time|timestamp|onset|iti)(s|sec|ms)?|"
    "confidence(raw)?|rating|feedback|n?reversals?|step(size|type)?|this(n|trialn|repn|index)|"
    "standarderror|se|sem|sd|variables|studytrial|sessionlabel|"
    "visit(note|examiner|acuity|event|newbaseline|excluded)",
}


@lru_cache(maxsize=4096)
def classify_column(header: str) -> ColumnKind:
    """Return the `ColumnKind` of `header`.

    A size or a PsychoPy loop may be determined by frequency. An orientation may be the target.
    """
    if str(header).startswith(POOLED_PREFIX):
        return "bookkeeping"
    name = normalize_name(header)
    return next(
        (kind for kind, pattern in _PATTERN_BY_KIND.items() if re.fullmatch(pattern, name)), "other"
    )


def is_target_column(header: str) -> bool:
    """Return whether the column `header` holds the correct response."""
    return re.fullmatch(_TARGET_PATTERN, normalize_name(header)) is not None


def is_block_column(header: str) -> bool:
    """Return whether numbers in the column `header` count the parts of one measurement."""
    pattern = f"(block|run|part|set|half|round){_INDEX_SUFFIX}"
    return re.fullmatch(pattern, normalize_name(header)) is not None


def is_practice_column(header: str) -> bool:
    """Return whether a true value in the column `header` marks a practice trial."""
    return re.fullmatch("(is)?practi[cs]e(trial)?|rehearsal", normalize_name(header)) is not None


def is_trial_kind_column(header: str) -> bool:
    """Return whether the column `header` marks unscored trials with one of UNSCORED_KINDS."""
    pattern = "(trial|block|run|exp)?(kind|phase|type|stage|part|mode|name)|block"
    return (
        normalize_name(header) != "name"
        and re.fullmatch(pattern, normalize_name(header)) is not None
    )


def parse_unscored_kind(cell: object) -> str | None:
    """Return the element of UNSCORED_KINDS that `cell` denotes, or None."""
    if re.fullmatch(r"(practi[cs]e|prac|warmup)(trials?|block)?\d*", name := normalize_name(cell)):
        return "practice"
    return name if name in UNSCORED_KINDS else None

"""The codes of the FHIR export.

Only codes that the FHIR R4 specification itself defines are standard. The others are local, because
no SNOMED CT or LOINC code for them could be verified.
"""

from typing import Any
from uuid import NAMESPACE_URL, uuid5

from ado_psychopy import __version__
from ado_psychopy.reports.eye_summary import CHART_FREQUENCIES_CPD

Element = dict[str, Any]

HL7_SYSTEM_PREFIX = "http://terminology.hl7.org/CodeSystem/"
UCUM_SYSTEM = "http://unitsofmeasure.org"


def derive_urn(*parts: object) -> str:
    """Return a URN that depends only on `parts`, so that repeated exports agree."""
    return f"urn:uuid:{uuid5(NAMESPACE_URL, repr(('ado-psychopy', *parts)))}"


def get_log_sensitivity_code(frequency_cpd: float) -> str:
    return f"log-sensitivity-{frequency_cpd:g}-cpd"


LOCAL_SYSTEM = derive_urn("codes")
_DISPLAY_BY_QUANTITY = {
    "aulcsf": "Area under the log contrast sensitivity function, 1.5 to 18 cycles per degree",
    "cutoff": "Cut-off spatial frequency",
    "aulcsf-slope": "Change in AULCSF per year",
    "aulcsf-change": "Change in AULCSF since the baseline",
    **{
        get_log_sensitivity_code(cpd): f"Log10 contrast sensitivity at {cpd:g} cycles per degree"
        for cpd in CHART_FREQUENCIES_CPD
    },
}
_DISPLAY_BY_CODE = {
    **_DISPLAY_BY_QUANTITY,
    **{f"{code}-interval": f"{text}: 95% interval" for code, text in _DISPLAY_BY_QUANTITY.items()},
    "progression": "Change in contrast sensitivity over the visits",
    "outcome": "Outcome of the contrast sensitivity test",
    "trial-count": "Number of scored trials",
    "extrapolated": "Partly extrapolated beyond the stimuli that were shown",
    "excluded": "Excluded from follow-up",
    "new-baseline": "New baseline for follow-up",
    "left-eye": "Left eye",
    "right-eye": "Right eye",
    "both-eyes": "Both eyes",
    **{code: code.capitalize() for code in ("pass", "refer", "inconclusive", "unreliable")},
    **{code: code.capitalize() for code in ("worse", "better", "stable", "unclear")},
    "no-verdict": "Not judged against norms",
}


def build_local_concept(code: str, text: str | None = None) -> Element:
    display = _DISPLAY_BY_CODE[code]
    coding = {"system": LOCAL_SYSTEM, "code": code, "display": display}
    return {"coding": [coding], "text": text or display}


def build_hl7_concept(system_name: str, code: str) -> Element:
    return {"coding": [{"system": HL7_SYSTEM_PREFIX + system_name, "code": code}]}


def build_code_system() -> Element:
    """Return the definition of every local code, which each bundle includes."""
    return {
        "resourceType": "CodeSystem",
        "url": LOCAL_SYSTEM,
        "version": __version__,
        "name": "AdoPsychopyCodes",
        "title": "ado-psychopy contrast sensitivity codes",
        "status": "active",
        "caseSensitive": True,
        "content": "complete",
        "concept": [{"code": code, "display": text} for code, text in _DISPLAY_BY_CODE.items()],
    }

import json
import re

import pytest
from fhirclient.models.bundle import Bundle

from ado_psychopy import follow_up
from ado_psychopy.analysis.visit_summary import read_visit
from ado_psychopy.reports.fhir.terminology import LOCAL_SYSTEM
from experiments import example_clinic as clinic

EYES = {"right": clinic.HEALTHY_OBSERVER, "left": clinic.HEALTHY_OBSERVER.with_loss(0.9)}


def get_code(concept):
    return concept.coding[0].code


def export_observations(run, study, tmp_path):
    """Return the Observations of P. fhirclient raises an error for an invalid R4 structure."""
    assert run(f"export '{study.path}' --format fhir --participant P --out p.json")[0] == 0
    text = (tmp_path / "p.json").read_text("utf-8")
    entries = Bundle(json.loads(text), strict=True).entry
    assert not re.search(r': (null|""|\[\]|\{\})', text)
    assert set(re.findall('"reference": "(.*)"', text)) <= {entry.fullUrl for entry in entries}
    local_codes = re.findall(f'"system": "{LOCAL_SYSTEM}",\\s*"code": "(.*)"', text)
    assert set(local_codes) <= {concept.code for concept in entries[0].resource.concept}
    return [entry.resource for entry in entries if entry.resource.resource_type == "Observation"]


def test_bundle_has_values_of_pages_and_progression(run, study, tmp_path):
    for year, loss in enumerate((0, 0.9)):
        eyes = {"left": clinic.HEALTHY_OBSERVER.with_loss(loss)}
        options = {"date": f"202{year}-05-01", "protocol": clinic.MEASUREMENT_PROTOCOL}
        clinic.simulate_visit(study, "P", eyes, year, note='said "dim"', **options)
    _, latest, progression = export_observations(run, study, tmp_path)
    expected = read_visit(study, "P").current[0].result.aulcsf
    components = {get_code(component.code): component for component in latest.component}
    interval = components["aulcsf-interval"].valueRange
    assert (latest.valueQuantity.value, interval.low.value, interval.high.value) == pytest.approx(
        (expected.mean, expected.lower, expected.upper), abs=1e-3
    )
    assert latest.valueQuantity.value < latest.referenceRange[0].low.value
    assert latest.effectiveDateTime.as_json() == "2021-05-01T10:00:00+00:00"
    assert (get_code(latest.bodySite), get_code(latest.interpretation[0])) == ("left-eye", "A")
    assert latest.meta.security[0].code == "HTEST"
    (row,) = follow_up(study, where="participant=P").itertuples()
    assert get_code(progression.valueCodeableConcept) == row.change == "worse"
    assert progression.component[0].valueQuantity.value == pytest.approx(row.aulcsf_per_year, 0.01)
    assert (progression.status, len(progression.derivedFrom)) == ("preliminary", 2)


def test_screening_test_exports_bounds_and_no_point_estimate(run, study, tmp_path):
    clinic.simulate_visit(study, "P", EYES, 1)
    passed, referred = export_observations(run, study, tmp_path)
    assert passed.valueQuantity.comparator == ">="
    assert referred.dataAbsentReason or referred.valueQuantity.comparator == "<="
    for observation, verdict in ((passed, "pass"), (referred, "refer")):
        assert get_code(observation.component[0].valueCodeableConcept) == verdict
        quantities = filter(None, (item.valueQuantity for item in observation.component))
        assert all(quantity.comparator for quantity in quantities)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--out p.csv", ".json"),
        ("--out p.json --replace-codes", "--replace-codes"),
        ("--out p.json --participant nobody", "no participant"),
    ],
)
def test_invalid_options_write_nothing(run, study, tmp_path, options, message):
    status, output = run(f"export '{study.path}' --format fhir {options}")
    assert (status, message in output, list(tmp_path.glob("p.*"))) == (2, True, [])

"""Results as a FHIR R4 bundle."""

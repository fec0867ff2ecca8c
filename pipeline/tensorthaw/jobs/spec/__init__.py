"""The job language: from a YAML file to a checked job."""

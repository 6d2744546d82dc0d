"""What decides and records a publication: the gate, tags, evidence and the SBOM."""

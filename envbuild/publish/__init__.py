"""Registries: the gated push, evidence, promotion and pipelines."""

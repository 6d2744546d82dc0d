"""Starts the probe, and keeps and weighs its reports."""

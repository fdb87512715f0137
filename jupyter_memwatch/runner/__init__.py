"""Runs a notebook, for real or as a confined and seeded trial, and compares two trials."""

"""Searches for edits that lower the peak, and keeps those that a run proves."""

"""Pure functions from records and plans to findings, one rule a file."""

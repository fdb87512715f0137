"""Apply a plan: the only code that changes a user's data."""

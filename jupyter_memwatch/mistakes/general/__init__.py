"""Mistakes that any notebook can make, one a file."""

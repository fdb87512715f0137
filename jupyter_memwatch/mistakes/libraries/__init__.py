"""Mistakes in the use of one library, one a file. None imports its library."""

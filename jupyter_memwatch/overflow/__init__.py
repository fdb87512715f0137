"""The C library behind overflow and the guard, and Python's handle on it. native/overflow.h is its map."""

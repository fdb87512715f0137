"""Keeps a trial from changing the user's files or reaching the network. docs/proof.md has the rules."""

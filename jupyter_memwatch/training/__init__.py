"""The Keras observer, and batches()."""

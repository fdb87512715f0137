"""The sampler process, and the journal's writers and reader."""

"""What runs in a script's own process, under `jupyter memwatch run job.py`."""

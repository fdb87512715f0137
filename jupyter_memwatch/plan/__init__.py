"""Changes to a notebook's source that lower the peak of its next run."""

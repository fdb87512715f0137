"""What a notebook's source says: statements, where each variable came from, and who needs it."""

"""What a fix would change and return. Reads only."""

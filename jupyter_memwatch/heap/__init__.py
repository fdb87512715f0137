"""What holds memory: buffers, sizes and holders."""

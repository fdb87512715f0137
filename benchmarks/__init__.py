"""Speed and memory targets, measured in real kernels. Run them with `make bench`."""

"""Read numbers: the process, its children, limits, NVML and framework allocators."""

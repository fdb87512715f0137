def _memwatch_startup() -> None:
    """Make %memwatch known. Nothing is imported until it is used, or unless a notebook is to be protected."""
    import os

    shell = get_ipython()
    shell.magics_manager.register_lazy("memwatch", "jupyter_memwatch")
    if hasattr(shell, "kernel") and "JPY_SESSION_NAME" in os.environ:
        from jupyter_core.paths import jupyter_runtime_dir

        if os.access(f"{jupyter_runtime_dir()}/memwatch/guarded.json", os.R_OK):
            from jupyter_memwatch.kernel.resume import resume

            resume(shell)


_memwatch_startup()
del _memwatch_startup

"""What a script's process starts as. It is run by its path, so that no file of the user's shadows ours."""

import sys

if __name__ == "__main__":
    if not getattr(sys.flags, "safe_path", False):
        del sys.path[0]
    at_start = set(sys.modules)
    from jupyter_memwatch.script.main import main

    main(at_start)

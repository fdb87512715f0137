from tests.heap.notebook import notebook, shell

__all__ = ["notebook", "shell"]

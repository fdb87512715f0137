"""The only code that knows IPython: hooks, hidden roots, the magic and the widget."""

"""Questions about the source that several mistakes ask before they suggest an edit."""

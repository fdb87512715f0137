from tests.browser.conftest import browser, lab, loaded_lab, server

__all__ = ["browser", "lab", "loaded_lab", "server"]

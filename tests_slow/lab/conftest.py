from tests.browser.conftest import browser, lab, loaded_lab, page, server

__all__ = ["browser", "lab", "loaded_lab", "page", "server"]

from tests.edits.conftest import isolated

__all__ = ["isolated"]

from tests.edits.conftest import bench

__all__ = ["bench"]

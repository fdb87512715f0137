import os

import pytest

from jupyter_memwatch.report import files


@pytest.fixture(autouse=True)
def umask():
    old = os.umask(0o022)
    yield
    os.umask(old)


@pytest.mark.parametrize(
    ("source", "replaced", "expected"),
    [
        (0o644, None, 0o644),
        (0o600, None, 0o600),
        (0o440, 0o666, 0o640),
        (0o644, 0o600, 0o600),
        (0o777, 0o777, 0o644),
        (None, None, 0o600),
    ],
)
def test_a_file_is_no_wider_than_its_source_or_what_it_replaces(tmp_path, source, replaced, expected):
    for name, mode in (("source", source), ("report", replaced)):
        if mode:
            (tmp_path / name).touch()
            (tmp_path / name).chmod(mode)
    files.write(tmp_path / "report", b"new", [tmp_path / "source"])
    assert (tmp_path / "report").stat().st_mode & 0o777 == expected
    assert (tmp_path / "report").read_bytes() == b"new"


def test_a_notebook_in_a_closed_folder_is_private(tmp_path):
    (tmp_path / "home").mkdir(0o700)
    (source := tmp_path / "home" / "source").touch(0o644)
    for report, expected in ((tmp_path / "outside", 0o600), (tmp_path / "home" / "inside", 0o644)):
        files.write(report, b"", [source])
        assert report.stat().st_mode & 0o777 == expected


def test_a_group_that_could_not_read_the_source_gets_nothing(tmp_path):
    (source := tmp_path / "source").touch(0o640)
    others = [group for group in ([4321] if os.geteuid() == 0 else os.getgroups()) if group != os.getegid()]
    if not others:
        pytest.skip("this user is in one group only")
    os.chown(source, -1, others[0])
    files.write(tmp_path / "report", b"", [source])
    assert (tmp_path / "report").stat().st_mode & 0o777 == 0o600

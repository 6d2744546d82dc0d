import pytest

from envbuild.common.local_files import Local


@pytest.mark.parametrize(
    ("mode", "is_secret", "in_image"),
    [(0o600, False, 0o644), (0o700, False, 0o755), (0o600, True, 0o600), (0o640, True, 0o644)],
)
def test_only_a_private_secret_stays_private(write, mode, is_secret, in_image):
    path = write("file")
    path.chmod(mode)
    assert Local(path, is_secret=is_secret).mode == in_image


def test_a_snapshot_keeps_the_content_that_the_file_had(write, tmp_path):
    snapshot = Local(write("file", "before")).snapshot(tmp_path)
    write("file", "after")
    assert snapshot.path.read_text() == "before"


def test_a_links_fingerprint_is_its_target(tmp_path):
    (tmp_path / "link").symlink_to("nowhere")
    assert Local(tmp_path / "link").fingerprint == "link nowhere"

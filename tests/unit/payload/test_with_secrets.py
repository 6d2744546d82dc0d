from envbuild.payload import with_secrets

SECRET = b"made-up-token"


def test_a_secret_is_found_across_blocks_in_a_name_and_in_a_link_but_not_in_old_files(write, tmp_path):
    write("old", SECRET)
    since = write("clean", "nothing").stat().st_ctime_ns + 1
    while write("clean", "nothing").stat().st_ctime_ns < since:
        pass
    write("large", b"x" * (with_secrets.BLOCK_BYTES - 4) + SECRET)
    write(SECRET.decode())
    (tmp_path / "link").symlink_to(SECRET.decode())
    found = with_secrets.leaks(str(tmp_path), since, {"TOKEN": SECRET}, skipped=())
    assert sorted(sentence.rpartition("/")[2] for sentence in found) == ["***", "large", "link"]

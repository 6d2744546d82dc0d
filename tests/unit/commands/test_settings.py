def test_a_flag_beats_a_variable_which_beats_the_folder_which_beats_the_user(laptop):
    del laptop.env["ENVBUILD_CACHE_DIR"]
    laptop.write(".config/envbuild/envbuild.yaml", "cache_dir: /user\n")
    assert laptop("cache", "dir").out == "/user\n"
    laptop.write("envbuild.yaml", "cache-dir: here\n")
    assert laptop("cache", "dir").out == f"{laptop.folder}/here\n"
    assert laptop("cache", "dir", ENVBUILD_CACHE_DIR="/variable").out == "/variable\n"
    assert laptop("cache", "dir", "--cache-dir", "/flag", ENVBUILD_CACHE_DIR="/variable").out == "/flag\n"


def test_pips_index_is_used_where_envbuild_has_none(laptop, mirrors):
    del laptop.env["ENVBUILD_INDEX_URL"]
    laptop.env.pop("PIP_INDEX_URL", None)
    config = laptop.write("pip.conf", f"[global]\nindex-url = {mirrors.url}/simple\n")
    assert f"{mirrors.url}/simple answers" in laptop("doctor", status=3, PIP_CONFIG_FILE=str(config)).out


def test_a_traceback_appears_only_with_debug(laptop):
    laptop.write("envbuild.yaml", "indx_url: x\n")
    plain = laptop("list", status=2).err
    assert "envbuild.yaml:1" in plain and "did you mean `index_url`" in plain and "Traceback" not in plain
    assert "Traceback" in laptop("list", "--debug", status=2).err


def test_shell_completion(laptop):
    assert "complete " in laptop("completion", "bash").out
    assert "build" in laptop(_ENVBUILD_COMPLETE="bash_complete", COMP_WORDS="envbuild bu", COMP_CWORD="1").out

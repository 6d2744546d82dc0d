"""Lets Python work for a uid with no passwd entry or no writable home, as clusters and `docker run -u` give.

Imported at start-up by envbuild.pth.
"""

import os
import pwd


def _provide_user_and_home() -> None:
    uid = os.getuid()
    try:
        home = pwd.getpwuid(uid).pw_dir
    except KeyError:
        home = ""
        os.environ.setdefault("USER", f"uid{uid}")  # getpass.getuser(), which torch calls, would raise
    if not os.access(os.environ.get("HOME", home), os.W_OK):
        spare = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"envbuild-home-{uid}")
        try:
            os.makedirs(spare, 0o700, exist_ok=True)
            if os.lstat(spare).st_uid == uid:
                os.environ["HOME"] = spare
        except OSError:
            pass


_provide_user_and_home()

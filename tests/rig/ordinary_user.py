"""A user with no root and no engine, who has envbuild installed."""

import shutil
import subprocess
import sys
import sysconfig
from contextlib import contextmanager

from uv import find_uv_bin

from envbuild.common.files import link_or_copy
from scripts.private_engine import conda_tools
from tests.rig.site import ROOT, Site

NAME = "envbuild-plain"


class UsersSite(Site):
    def __init__(self, folder, tool, **env):
        super().__init__(folder, **env, PYTHONPATH=str(tool), HOME=str(folder))
        shutil.chown(folder, NAME)
        version = "{}.{}".format(*sys.version_info)
        self.python_path = conda_tools(f"python-{version}", f"python={version}") / "bin/python"

    def as_user(self, *command, **options):
        return self.shell("setpriv", f"--reuid={NAME}", f"--regid={NAME}", "--clear-groups", *command, **options)

    def __call__(self, *arguments, **options):
        return self.as_user(self.python_path, "-m", "envbuild", *arguments, **options)


@contextmanager
def ordinary_user(tool):
    """Add the user, and copy envbuild to the folder `tool`, since root's own copy may be closed to others."""
    subprocess.run(["useradd", "--no-create-home", "--user-group", NAME], capture_output=True)
    shutil.copytree(sysconfig.get_path("purelib"), tool, copy_function=link_or_copy)
    for name in ("envbuild", "templates"):
        shutil.copytree(ROOT / name, tool / name, dirs_exist_ok=True)
    (tool / "bin").mkdir(exist_ok=True)
    link_or_copy(find_uv_bin(), tool / "bin/uv")
    try:
        yield
    finally:
        subprocess.run(["userdel", "--force", NAME], capture_output=True)

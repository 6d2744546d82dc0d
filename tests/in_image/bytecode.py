"""Compiles the standard library as a host with that many cores would, and prints a hash of the result."""

import glob
import hashlib
import os
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, "/payload")
import install

ITEMS = ", ".join(f"(None, {number})" for number in range(20))

os.cpu_count = lambda: int(sys.argv[1])
Path(install.SITE, "sets.py").write_text(f"def known(x): return x in {{{ITEMS}}}")
install.finish_python()
assert __import__("sets").known((None, 19))
compiled = sorted(glob.glob(sysconfig.get_paths()["stdlib"] + "/**/*.pyc", recursive=True))
assert len(compiled) > 500
print(hashlib.sha256(b"".join(Path(path).read_bytes() for path in compiled)).hexdigest())

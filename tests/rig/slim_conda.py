"""Takes out of a real conda package what no test uses, since the scenarios unpack and compile it again and again.

The images with real torch have the whole packages.
"""

import io
import json
import re
import sys
import tarfile
import zipfile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_UNUSED = re.compile(
    r"""
      .*/__pycache__/
    | lib/python3\.\d+/(\w+/)?(tests?|idlelib|lib2to3|tkinter|turtledemo|pydoc_data)/
    | (lib|lib/python3\.\d+/config[^/]*)/lib(python|ssl|crypto|ncurses|tinfo|sqlite|tcl|tk)[^/]*\.a$
    | lib/(tcl|tk|itcl|tdbc|thread|terminfo)
    | include/(openssl|ncursesw?|X11)/
    | (share/)?(man|info|doc|locale|terminfo)/
    | .*/(cc1obj|cc1objplus|lto1|[\w-]*lto-dump|libstdc\+\+(fs)?\.a|lib(a|l|t|ub|hwa)san\.[\w.]+)$
    | lib/gcc/[^/]+/[^/]+/plugin/
    | [^/]+/sysroot/usr/(share|lib64/locale)/
    """,
    re.VERBOSE,
)


def slim(filename, content):
    """The new name and content. It is a .conda file, which unpacks many times faster than a .tar.bz2."""
    stem = filename.removesuffix(".conda").removesuffix(".tar.bz2")
    tars = {"info": io.BytesIO(), "pkg": io.BytesIO()}
    with tarfile.open(fileobj=tars["info"], mode="w") as info, tarfile.open(fileobj=tars["pkg"], mode="w") as files:
        for entry, data in _members(filename, content):
            if entry.name == "info/paths.json":
                listed = json.loads(data)
                listed["paths"] = [path for path in listed["paths"] if not _UNUSED.match(path["_path"])]
                data = json.dumps(listed).encode()
                entry.size = len(data)
            if re.fullmatch(r"info/\w+\.json", entry.name):
                info.addfile(entry, io.BytesIO(data))
            elif not _UNUSED.match(entry.name):
                files.addfile(entry, io.BytesIO(data))
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"conda_pkg_format_version": 2}))
        for part, tar in tars.items():
            archive.writestr(f"{part}-{stem}.tar.zst", zstd.compress(tar.getvalue(), 1))
    return f"{stem}.conda", package.getvalue()


def _members(filename, content):
    tars = [content]
    if filename.endswith(".conda"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        tars = [zstd.decompress(archive.read(name)) for name in archive.namelist() if name.endswith(".zst")]
    for data in tars:
        with tarfile.open(fileobj=io.BytesIO(data)) as tar:
            for entry in tar:
                yield entry, tar.extractfile(entry).read() if entry.isfile() else b""

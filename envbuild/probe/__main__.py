"""Run as `python FOLDER`. The folder's parent stays off sys.path, where its modules could shadow the user's."""

import os
import sys

if __name__ == "__main__":
    if sys.version_info < (3, 7):  # noqa: UP036
        sys.exit("the probe needs Python 3.7 or newer, and this is " + sys.version.split()[0])
    import importlib
    import importlib.util

    sys.dont_write_bytecode = True
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != folder]
    spec = importlib.util.spec_from_file_location("envbuild_probe", os.path.join(folder, "__init__.py"))
    assert spec
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.exit(importlib.import_module("envbuild_probe.runner.command").main())

#!/bin/sh
# Installs the locked conda-forge packages in the given folder as /opt/env, offline.
set -eu
here=$(dirname "$0")
work=/tmp/envbuild-mamba
mkdir "$work"
{
    echo @EXPLICIT
    for file in "$1"/*; do echo "file://$file"; done
} >"$work/packages.txt"
HOME=$work "$here/micromamba" create --quiet --yes --offline --no-rc --no-pyc \
    --root-prefix "$work" --prefix /opt/env --file "$work/packages.txt"
# conda-meta holds dates, and would make tools take this for a conda environment.
rm -rf "$work" /opt/env/conda-meta /opt/env/man /opt/env/share/man /opt/env/share/doc /opt/env/share/info
rm -f /opt/env/lib/libpython*.a /opt/env/lib/python3*/config-*/libpython*.a
# conda-forge's Python would link extensions with its own ld, which fails against the base's libraries.
rm -f /opt/env/compiler_compat/ld /opt/env/share/python_compiler_compat/ld
/opt/env/bin/python -B "$here/install.py" finish-python

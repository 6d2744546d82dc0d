#!/bin/sh
# Starts the probe beside this file in an image that envbuild did not build, with the first Python that has torch.
probe=$(dirname "$0")
fallback=
for python in python python3 /opt/conda/bin/python /opt/conda/envs/*/bin/python /opt/*/bin/python \
    /venv/bin/python /.venv/bin/python /app/.venv/bin/python /root/*conda*/bin/python; do
    command -v "$python" >/dev/null 2>&1 || continue
    if "$python" -c 'import importlib.util as u, sys; sys.exit(not u.find_spec("torch"))' 2>/dev/null; then
        exec "$python" "$probe" "$@"
    fi
    fallback=${fallback:-$python}
done
[ -n "$fallback" ] && exec "$fallback" "$probe" "$@"
echo "the image has no Python on its PATH or in the usual places" >&2
exit 1

# shellcheck shell=bash
# Sourced by the scripts beside it. Installs what is missing on Debian or Ubuntu, and nothing that is there.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo --preserve-env env "PATH=$PATH" "$@"; fi; }

# Each argument is COMMAND:PACKAGE.
need() {
    local pair missing=()
    for pair; do
        PATH=$PATH:/usr/sbin:/sbin command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [ ${#missing[@]} -gt 0 ] || return 0
    echo "installing ${missing[*]}" >&2
    as_root apt-get update -qq || true # one broken source must not stop the others
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends ca-certificates "${missing[@]}" >/dev/null
    # Only the programs are wanted. Debian's registry service would listen on every interface.
    for pair in "${missing[@]}"; do
        case $pair in docker-registry | slurmd | slurmctld) as_root systemctl disable --now "$pair" 2>/dev/null || true ;; esac
    done
}

# Arguments are as for `need`, and go into the same run of apt.
# shellcheck disable=SC2120
need_engine() {
    need dockerd:docker.io mmdebstrap:mmdebstrap "$@"
    need docker:docker-cli # a package of its own since Debian 13
}

need_python() {
    need python3:python3
    python3 -c 'import ensurepip' 2>/dev/null || need ensurepip:python3-venv
}

# The argument is what pip installs into .venv.
python_environment() {
    need_python
    [ -x .venv/bin/pip ] || python3 -m venv .venv
    .venv/bin/pip install --quiet --editable "$1"
    export PATH=$PWD/.venv/bin:$PATH
}

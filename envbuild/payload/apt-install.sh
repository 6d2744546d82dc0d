#!/bin/sh
# Installs apt packages, and leaves no list, cache, mirror address or credential in the layer.
set -eu

if ! command -v apt-get >/dev/null; then
    [ "$*" = "gcc g++ libc6-dev" ] && command -v g++ >/dev/null && exit 0
    echo "this base has no apt-get to install $* with; use a base that has them, or set compiler: false" >&2
    exit 1
fi
missing=
for package; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing=yes
done
[ -n "$missing" ] || exit 0

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir -p "$work/sources" "$work/lists/partial" "$work/cache/archives/partial"
[ ! -f /etc/apt/sources.list ] || cp /etc/apt/sources.list "$work/sources/main.list"
[ ! -d /etc/apt/sources.list.d ] || cp -RL /etc/apt/sources.list.d/. "$work/sources"
cat >"$work/conf" <<END
Dir::Etc::sourcelist "/dev/null";
Dir::Etc::sourceparts "$work/sources";
Dir::State::lists "$work/lists";
Dir::Cache "$work/cache";
Acquire::Retries "3";
APT::Update::Error-Mode "any";
END

mirror=${ENVBUILD_APT_MIRROR:-}
snapshot=${ENVBUILD_APT_SNAPSHOT:-}
if [ -n "$snapshot" ]; then
    echo 'Acquire::Check-Valid-Until "false";' >>"$work/conf"
    if [ -z "$mirror" ]; then
        mirror=http://snapshot.debian.org/archive/debian
        if grep -q '^ID=ubuntu' /etc/os-release; then mirror=https://snapshot.ubuntu.com/ubuntu; fi
    fi
fi
if [ -n "$mirror" ]; then
    archive='https?://[^/ ]*(ubuntu\.com|debian\.org)/(ubuntu|debian)(-security)?/?'
    target=$(printf %s "$mirror" | sed 's/[#&\\]/\\&/g')
    find "$work/sources" -type f -exec sed -Ei "s#$archive#$target\\3${snapshot:+/$snapshot}#g" {} +
fi
[ ! -s /run/secrets/apt_auth ] || echo 'Dir::Etc::netrc "/run/secrets/apt_auth";' >>"$work/conf"
[ ! -s /run/secrets/ca ] || echo 'Acquire::https::CaInfo "/run/secrets/ca";' >>"$work/conf"

apt-get -c "$work/conf" -qq update
DEBIAN_FRONTEND=noninteractive apt-get -c "$work/conf" -q -y --no-install-recommends install "$@"

# shellcheck shell=bash
# Sourced by `run` and `lint`: pinned packages, installed once under target/interop.

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/target/interop

# install_python NAME: the virtual environment for requirements/NAME.txt.
install_python() {
    local pins=$here/requirements/$1.txt venv=$tools/$1
    cmp -s "$pins" "$venv/installed.txt" && return
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --requirement "$pins"
    cp "$pins" "$venv/installed.txt"
}

# Node finds packages only beside the importing file, so the driver is copied to them.
install_js() {
    mkdir -p "$tools/js"
    cp "$here"/drivers/js/* "$tools/js"
    cmp -s "$tools/js/package-lock.json" "$tools/js/installed.json" && return
    (cd "$tools/js" && npm ci --no-audit --no-fund --ignore-scripts)
    cp "$tools/js/package-lock.json" "$tools/js/installed.json"
}

install_redis() {
    command -v redis-server >/dev/null && return
    local as_root=()
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install --quiet --yes redis-server
}

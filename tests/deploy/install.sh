# shellcheck shell=bash
# Sourced by `run`, `lint` and .ci/run: tools, installed once under target/deploy or from Debian.

# shellcheck source-path=SCRIPTDIR source=../interop/install.sh
source "$(dirname "${BASH_SOURCE[0]}")/../interop/install.sh"
here=$root/tests/deploy
tools=$root/target/deploy
PATH=$PATH:$tools/bin

# from_debian COMMAND:PACKAGE...: the packages of the commands that are missing.
from_debian() {
    local pair missing=() as_root=()
    for pair; do
        command -v "${pair%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || as_root=(sudo)
    "${as_root[@]}" apt-get update --quiet
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}

# from_conda COMMAND PACKAGE: from conda-forge, if the command is missing.
from_conda() {
    command -v "$1" >/dev/null && return
    if ! command -v micromamba >/dev/null; then
        echo "$1 is missing: install it, or micromamba to fetch it" >&2
        return 1
    fi
    rm -rf "${tools:?}/conda/$1"
    micromamba create --quiet --yes --prefix "$tools/conda/$1" --channel conda-forge "$2" || return
    mkdir -p "$tools/bin"
    ln -sf "$tools/conda/$1/bin/$1" "$tools/bin/"
}

#!/bin/sh
# Usage: CARGO_TARGET_DIR=FOLDER cargo.sh ARGUMENT...
# Runs cargo with Debian's packaged crates in place of crates.io.
set -eu

CARGO_HOME=${CARGO_TARGET_DIR:?}/home
export CARGO_HOME
mkdir -p "$CARGO_HOME"
printf '%s\n' '[source.crates-io]' 'replace-with = "debian"' '[source.debian]' \
    'directory = "/usr/share/cargo/registry"' >"$CARGO_HOME/config.toml"
exec cargo "$@"

#!/bin/sh
# Runs a command as root, through sudo only if we are not root already.
set -eu

if [ "$(id -u)" -eq 0 ]; then
    exec "$@"
fi
if ! command -v sudo >/dev/null; then
    echo "This step needs root, and sudo is missing. As root, run: $*" >&2
    exit 1
fi
exec sudo "$@"

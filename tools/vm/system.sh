#!/bin/bash
# Usage: system.sh FOLDER >archive
# Packs what a guest needs of the unpacked packages in FOLDER, as a part of its initramfs.
set -euo pipefail

root=$(realpath "$1")
cd "$root"

mkdir -p dev proc sys tmp
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n' >etc/passwd
printf 'root:x:0:\nnogroup:x:65534:\n' >etc/group
# busybox's shell prefers its own applets, which lack options that the tests use.
ln -sf /bin/dash usr/bin/sh
# Compiling these under emulation would take longer than most tests.
[ ! -d usr/lib/python3 ] || /usr/bin/python3 -m compileall -q -s "$root" -p / usr/lib/python3* >&2

find . \( -path ./usr/share -o -path ./usr/include -o -name gconv -o -name 'perl*' -o -name '*.a' \
    -o -name 'libpython*.so*' \) \
    -prune -o -print | cpio --quiet -o -H newc -R 0:0

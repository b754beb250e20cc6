#!/bin/bash
# Usage: MARKS=EXPRESSION GUEST_SECONDS=LIMIT run.sh BUILD GUEST...
# Runs the end-to-end tests that have these marks in each guest, such as bookworm-amd64, whose parts
# tools/vm/vm.mk has made. PYTEST_ARGS is passed on. GUEST_EXTRA may name a further part of the
# initramfs.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$(realpath "$1")
work=$build/vm
shift

test_guest() {
    local guest=$1 whole=${1%.*} programs=$build
    local architecture=${whole##*-} kernel=$work/kernel-$whole run=$work/run-$guest

    [ "$guest" = "$whole" ] || export PYTEST_ARGS="${PYTEST_ARGS:-} --half=${guest##*.}"
    [ "$architecture" = amd64 ] || programs=$build/$architecture
    rm -rf "$run"
    mkdir -p "$run/evidence"
    cp "$work/system-$architecture.cpio" "$run/initramfs"
    [ -z "${GUEST_EXTRA:-}" ] || cat "$GUEST_EXTRA" >>"$run/initramfs"
    "$here/image.sh" "$programs" "$kernel" "$run/root" >>"$run/initramfs"
    "$here/boot.sh" "$architecture" "$(find "$kernel" -name 'vmlinuz*' -type f)" "$run/initramfs" \
        "$run/evidence.tar"
    rm "$run/initramfs"
    grep -qx 'tests exited with 0' "$work/log-$guest"
    tar -x -C "$run/evidence" -f "$run/evidence.tar"
    /usr/bin/python3 -B "$here/../../tests/e2e/judges.py" "$run/evidence"
    echo "$guest passed in $((SECONDS / 60)) min $((SECONDS % 60)) s"
}

if [ "$1" = --one ]; then
    echo "Testing $2; follow it in $work/log-$2."
    test_guest "$2" >"$work/log-$2" 2>&1
    exit
fi

# A guest keeps one processor busy.
status=0
printf '%s\n' "$@" | xargs -n 1 -P "$(nproc)" "$0" "$build" --one || status=1
for guest in "$@"; do
    cat "$work/log-$guest"
done
exit $status

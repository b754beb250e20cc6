#!/bin/bash
# Usage: run.sh BUILD SERIES...
# Runs the end-to-end tests on Debian's kernels, such as 6.1, in QEMU. PYTEST_ARGS is passed on.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$(realpath "$1")
shift
work=$build/vm
mkdir -p "$work"

# Unpacks the newest package of the series once, and prints its folder.
fetch_kernel() {
    local series=$1 package
    local folder=$work/linux-$series
    if [ ! -d "$folder" ]; then
        "$here/../as-root.sh" apt-get update -qq >&2
        package=$(apt-cache pkgnames "linux-image-$series." | grep -- '-cloud-amd64-unsigned$' |
            sort -V | tail -n 1) || {
            echo "apt has no cloud kernel $series; this target needs Debian 12's packages." >&2
            return 1
        }
        rm -rf "$folder.part"
        mkdir "$folder.part"
        (cd "$folder.part" && apt-get -o APT::Sandbox::User=root download -qq "$package" >&2 && dpkg-deb -x ./*.deb . && rm ./*.deb) || return 1
        mv "$folder.part" "$folder"
    fi
    echo "$folder"
}

# Before 8.1, QEMU's threads can keep running code that the guest has since patched. The guest
# then panics on a stale breakpoint when a tracepoint is switched on or off.
threading() {
    local version
    version=$(qemu-system-x86_64 --version | grep -oP -m 1 'version \K[\d.]+')
    if dpkg --compare-versions "$version" ge 8.1; then echo multi; else echo single; fi
}

# Without tsc=reliable, an emulated kernel keeps time by the HPET, and --fast has no clock.
boot() {
    local series=$1 kernel=$2
    : >"$work/log-$series"
    "$here/image.sh" "$build" "$kernel" "$work/root-$series" >"$work/initramfs-$series"
    timeout 3000 qemu-system-x86_64 -accel "tcg,thread=$(threading)" -cpu max -smp 2 -m 2048 \
        -nic none -no-reboot -display none -monitor none -serial stdio -kernel "$kernel"/boot/vmlinuz-* \
        -initrd "$work/initramfs-$series" -append 'console=ttyS0 quiet loglevel=4 panic=-1 mitigations=off tsc=reliable' </dev/null |
        stdbuf -o0 tr -d '\r' >"$work/log-$series"
}

# A guest runs one test at a time, so the kernels run side by side.
for series in "$@"; do
    kernel=$(fetch_kernel "$series")
    boot "$series" "$kernel" &
    echo "Testing on $series; follow it in $work/log-$series."
done
wait
for series in "$@"; do
    cat "$work/log-$series"
done
for series in "$@"; do
    grep -qx 'tests exited with 0' "$work/log-$series"
done

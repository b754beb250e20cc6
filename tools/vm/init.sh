#!/bin/busybox sh
# shellcheck shell=sh
# The first process of the virtual machine: runs the tests, and powers off.
/bin/busybox --install -s /bin
export PATH=/usr/bin:/bin CI=true TRACEBPF_BUILD=/build
# Emulation is some fifty times slower than a real machine.
export TRACEBPF_TEST_PATIENCE=180 TRACEBPF_TEST_CYCLES=10 TRACEBPF_TEST_CLOCK_SLACK=100000

chmod 755 /
mount -t proc none /proc
mount -t sysfs none /sys
mount -t devtmpfs none /dev
mkdir /dev/pts
mount -t devpts none /dev/pts
mount -t tmpfs none /tmp
insmod /overlay.ko

echo
if /build/tracebpf doctor; then
    eval "python3 -B -m pytest --color=no -m 'not host and not viewer' $(cat /etc/pytest-args) /tests/e2e"
    echo "tests exited with $?"
else
    /build/tracebpf doctor -v 2>&1 | tail -n 50
fi
poweroff -f

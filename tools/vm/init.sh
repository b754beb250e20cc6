#!/bin/busybox sh
# shellcheck shell=sh
# The first process of a guest: runs the tests, hands over what is judged outside, and powers off.
export PATH=/usr/bin:/bin:/applets CI=true TRACEBPF_BUILD=/build TRACEBPF_TEST_EVIDENCE=/evidence
# Emulation is some fifty times slower than a real machine.
export TRACEBPF_TEST_TIMEOUT=180 TRACEBPF_TEST_CYCLES=10 TRACEBPF_TEST_CLOCK_SLACK=100000

if [ $$ = 1 ]; then
    /bin/busybox mkdir /applets /evidence
    /bin/busybox --install -s /applets
    chmod 755 /
    mount -t proc none /proc
    mount -t sysfs none /sys
    mount -t cgroup2 none /sys/fs/cgroup
    mount -t devtmpfs none /dev
    mkdir /dev/pts
    mount -t devpts none /dev/pts
    mount -t tmpfs none /tmp
    for module in /modules/*; do
        insmod "$module"
    done
    # That unit runs this script again.
    [ ! -e /etc/systemd/system/tests.service ] || exec /lib/systemd/systemd --unit=tests.service
fi

echo
uname -rvm
dmesg | grep 'Dynamic Preempt'
if /build/tracebpf doctor; then
    eval "python3 -B -m pytest --color=no $(cat /etc/pytest-args) /tests/e2e"
    status=$?
    # The kernel reports its own faults, and goes on.
    dmesg | grep -A 30 -E 'BUG:|WARNING:|Oops|leaking uprobe' && status=1
    tar -c -C /evidence . >/dev/vport0p1 && echo "tests exited with $status"
else
    /build/tracebpf doctor -v 2>&1 | tail -n 50
fi
poweroff -f

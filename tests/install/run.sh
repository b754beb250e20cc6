#!/bin/bash
# Proves the README and each way to install, on the last commit, in two minimal roots made from the
# machine's own apt mirror. The machine itself is left as it was. PYTEST_ARGS is passed on.
set -euo pipefail
umask 022

here=$(cd "$(dirname "$0")" && pwd)

step() {
    echo "== $((SECONDS / 60)) min $((SECONDS % 60)) s: $*"
}

bootstrap() {
    local root=$1 suite mirror
    # shellcheck disable=SC1091 # the machine's own
    suite=$(. /etc/os-release && echo "$VERSION_CODENAME")
    apt-get update -qq || echo "Going on with the package lists that we have." >&2
    # shellcheck disable=SC2016 # apt expands it
    mirror=$(apt-get indextargets --format '$(REPO_URI)' "Release: $suite" 'Component: main' | sed -n 1p)
    : "${mirror:?apt knows no mirror of $suite}"
    unshare --mount debootstrap --variant=minbase --include=sudo "$suite" "$root" "$mirror" \
        >"$root.log" || { tail "$root.log" && false; }
    apt-config dump Acquire::{http,https,Check-Date,Check-Valid-Until} >"$root/etc/apt/apt.conf.d/mirror"
    echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/quick"
    printf '#!/bin/sh\nexit 101\n' | install /dev/stdin "$root/usr/sbin/policy-rc.d"
    cp /etc/hosts "$root/etc/"
    echo "127.0.0.1 $(uname -n)" >>"$root/etc/hosts"
    chroot "$root" useradd --create-home --groups sudo,users user
    echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
    cp -R "$here" "$root/opt/proof"
}

# Runs in new mount and PID namespaces. Unlike chroot, pivot_root lets tests make user namespaces.
enter() {
    mount --bind "$1" "$1"
    cd "$1"
    mount -t proc proc proc
    mount -t sysfs sysfs sys
    mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
    mount -t tmpfs tmpfs dev/shm
    pivot_root . mnt
    hash -r
    umount --lazy /mnt
    cd /home/user
    # No exec: this shell is process 1, and reaps orphans.
    setpriv --reuid=user --regid=user --init-groups --reset-env \
        env LANG=C.UTF-8 PYTEST_ARGS="$PYTEST_ARGS" /opt/proof/steps.sh "$2"
}

# Usage: in_root ROOT STEP
in_root() {
    step "$2"
    unshare --mount --pid --fork --kill-child "$0" enter "$@"
}

prove() {
    work=$1 workstation=$1/workstation server=$1/server
    trap 'rm -rf --one-file-system "$workstation" "$server"' EXIT

    step debootstrap
    bootstrap "$workstation"
    cp -a "$workstation" "$server"
    cp -R "$work/tracebpf" "$workstation/home/user/"
    chroot "$workstation" chown -R user: /home/user

    # Each step comes before those whose packages could hide a dependency of its own.
    in_root "$workstation" make_demo
    in_root "$workstation" make_install
    in_root "$workstation" make_packages
    cp -R "$workstation/home/user/shipped" "$server/home/user/"
    in_root "$server" use_static
    in_root "$server" use_package
    in_root "$workstation" make_test
    in_root "$workstation" use_installed
    step passed
}

case ${1-} in
enter) enter "$2" "$3" ;;
prove) prove "$2" ;;
*)
    work=$(mktemp -d /var/tmp/tracebpf-roots.XXXXXX)
    trap 'rm -rf --one-file-system "$work"' EXIT
    git -c advice.detachedHead=false clone -q "file://$here/../.." "$work/tracebpf"
    "$here/../../tools/as-root.sh" env PYTEST_ARGS="${PYTEST_ARGS-}" "$here/run.sh" prove "$work"
    ;;
esac

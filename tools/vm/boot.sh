#!/bin/bash
# Usage: GUEST_SECONDS=LIMIT [GUEST_CPUS=2] boot.sh ARCHITECTURE KERNEL INITRAMFS EVIDENCE
# Runs one guest until it powers off. Its console is standard output, and what it writes to its
# virtio port goes to the file EVIDENCE.
set -euo pipefail

architecture=$1 kernel=$2 initramfs=$3 evidence=$4

case $architecture in
amd64)
    # Without tsc=reliable, an emulated kernel keeps time by the HPET, and --fast has no clock.
    machine=(qemu-system-x86_64 -cpu max)
    options='console=ttyS0 tsc=reliable'
    ;;
arm64)
    # The architecture's own algorithm for pointer authentication is very slow to emulate.
    machine=(qemu-system-aarch64 -machine virt -cpu 'max,pauth-impdef=on,sve=off,sme=off')
    options='console=ttyAMA0'
    ;;
esac

# Before 8.1, QEMU's threads can keep running code that the guest has since patched. The guest
# then panics on a stale breakpoint when a tracepoint is switched on or off.
version=$("${machine[0]}" --version | grep -oP -m 1 'version \K[\d.]+')
if dpkg --compare-versions "$version" ge 8.1; then threads=multi; else threads=single; fi

timeout "$GUEST_SECONDS" "${machine[@]}" -accel "tcg,thread=$threads" -smp "${GUEST_CPUS:-2}" -m 2048 \
    -nic none -no-reboot -display none -monitor none -serial stdio \
    -device virtio-serial-pci -chardev "file,id=evidence,path=$evidence" \
    -device virtserialport,chardev=evidence -kernel "$kernel" -initrd "$initramfs" \
    -append "$options quiet loglevel=4 panic=-1 mitigations=off" </dev/null |
    stdbuf -o0 tr -d '\r'

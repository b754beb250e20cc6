#!/bin/bash
# Usage: image.sh BUILD KERNEL_FOLDER SCRATCH >archive
# Packs the built tracer, the tests and the kernel's modules, as a part of a guest's initramfs.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$1 kernel=$2 root=$3

rm -rf "$root"
mkdir -p "$root"/{build,etc,modules,tests}
cp -r "$build"/{tracebpf,demo,programs,python} "$root/build/"
[ ! -d "$build/clangs" ] || cp -r "$build/clangs" "$root/build/"
cp -r "$here"/../../tests/{e2e,data,fuzz} "$root/tests/"
# These read the rest of the checkout as soon as they are imported.
rm "$root"/tests/e2e/test_{docs,guide,install}.py
cp "$here/init.sh" "$root/init"
echo "-m '($MARKS) and not host and not viewer' ${PYTEST_ARGS:-}" >"$root/etc/pytest-args"

# Numbered in the order in which they load. Some kernels have them built in.
number=0
for module in overlay virtio{,_ring,_pci_modern_dev,_pci_legacy_dev,_pci,_console}; do
    number=$((number + 1))
    find "$kernel" -name "$module.ko*" -exec xz -dcf {} + >"$root/modules/$number.ko"
done
find "$root/modules" -empty -delete

(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0)
rm -rf "$root"

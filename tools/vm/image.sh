#!/bin/bash
# Usage: image.sh BUILD KERNEL_FOLDER SCRATCH >initramfs
# Packs the built tracer, the tests, and the few programs of this system that they use.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
build=$1 kernel=$2 root=$3
python=/usr/bin/python3

copy() {
    tar -ch --hard-dereference --exclude=test --exclude='config-*' -C / "${@#/}" | tar -x -C "$root"
}

copy_libraries_of() {
    local libraries
    mapfile -t libraries < <(ldd "$@" 2>/dev/null | grep -oP '(=> |^\t)\K/\S+' | sort -u)
    copy "${libraries[@]}"
}

# pytest, and whatever it imports.
python_modules() {
    $python -B -c '
import pathlib, sys, sysconfig, pytest, _pytest.config
_pytest.config.get_config()
print(sysconfig.get_path("stdlib"))
for name, module in list(sys.modules.items()):
    path = getattr(module, "__file__", None) or ""
    if "." not in name and "dist-packages" in path:
        print(pathlib.Path(path).parent if path.endswith("__init__.py") else path)'
}

rm -rf "$root"
mkdir -p "$root"/{bin,dev,etc,proc,sys,tmp,build,tests}
cp /bin/busybox "$root/bin/"
cp -r "$build/tracebpf" "$build/demo" "$build/programs" "$root/build/"
cp -r "$here"/../../tests/{e2e,data,fuzz} "$root/tests/"
# These read the rest of the checkout as soon as they are imported.
rm "$root"/tests/e2e/test_{docs,install}.py
cp "$here/init.sh" "$root/init"
echo "${PYTEST_ARGS:-}" >"$root/etc/pytest-args"
printf 'root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/nonexistent:/bin/false\n' >"$root/etc/passwd"
printf 'root:x:0:\nnogroup:x:65534:\n' >"$root/etc/group"
xz -dcf "$(find "$kernel" -name 'overlay.ko*')" >"$root/overlay.ko"

programs=("$python" /usr/bin/{unshare,nsenter,setpriv,mount,dash})
mapfile -t modules < <(python_modules | sort -u)
copy "${modules[@]}" "${programs[@]}"
# busybox's shell prefers its own applets, which lack options that the tests use.
ln -s dash "$root/usr/bin/sh"
# glibc loads libgcc_s only when a thread calls pthread_exit(); a C++ program names it.
copy_libraries_of "${programs[@]}" "$build/tracebpf" /usr/bin/apt-get /usr/lib/python3*/lib-dynload/*.so

(cd "$root" && find . | cpio --quiet -o -H newc -R 0:0)
rm -rf "$root"

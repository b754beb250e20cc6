#!/bin/bash
# Usage: deb.sh BUILD VERSION
# Packs what `make install` installs as BUILD/tracebpf_VERSION_ARCH.deb. It needs no root.
set -euo pipefail
umask 022

build=$1 version=$2
here=$(cd "$(dirname "$0")" && pwd)
work=$(realpath "$build")/deb
tree=$work/debian/tracebpf
libdir=/usr/lib/$(dpkg-architecture -q DEB_HOST_MULTIARCH)
pythondir=/usr/lib/python3/dist-packages
docs=$tree/usr/share/doc/tracebpf
# Debian's tools insist on an address. This one is reserved, and reaches nobody.
maintainer="${DEBFULLNAME:-The tracebpf authors} <${DEBEMAIL:-tracebpf@example.invalid}>"
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# Every folder is named, so that none comes from the caller's environment.
stage() {
    MAKEFLAGS='' make -s install BUILD="$build" DESTDIR="$tree" PREFIX=/usr BINDIR=/usr/bin \
        LIBDIR="$libdir" INCLUDEDIR=/usr/include DATADIR=/usr/share MANDIR=/usr/share/man \
        ZSHDIR=/usr/share/zsh/vendor-completions UNITDIR=/usr/lib/systemd/system \
        PYTHONDIR=$pythondir >/dev/null
    mapfile -t binaries < <(find "$tree/usr/bin" "$tree$libdir" -maxdepth 1 -type f)
    binaries+=("$tree$pythondir/tracebpf/_native.abi3.so")
    strip --strip-unneeded --remove-section=.comment "${binaries[@]}"
    gzip -9n "$tree/usr/share/man/man1/tracebpf.1"
}

describe() {
    { echo "Maintainer: $maintainer" && cat "$here/debian/control"; } >"$work/debian/control"
    cat >"$work/debian/changelog" <<END
tracebpf ($version) unstable; urgency=medium

  * Version $version.

 -- $maintainer  $(date -u -R -d "@$SOURCE_DATE_EPOCH")
END
    gzip -9n <"$work/debian/changelog" >"$docs/changelog.gz"
    cat LICENSE "$here/debian/third-parties" >"$docs/copyright"
    ln -sf copyright "$docs/LICENSE"
    install -D -m 644 "$here/debian/lintian-overrides" "$tree/usr/share/lintian/overrides/tracebpf"
}

pack() {
    mkdir "$tree/DEBIAN"
    echo 'activate-noawait ldconfig' >"$tree/DEBIAN/triggers"
    printf "%s 1 tracebpf (>= $version)\n" libtracebpf libtracebpf-markers >"$tree/DEBIAN/shlibs"
    # The package does not depend on Python, so has none to compile its modules; Python itself may.
    printf '#!/bin/sh\nset -e\nrm -rf %s\n' "$pythondir/tracebpf/__pycache__" |
        install /dev/stdin "$tree/DEBIAN/prerm"
    (cd "$tree" && find usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
    (cd "$work" && dpkg-shlibdeps "${binaries[@]}" && dpkg-gencontrol -P"$tree")
    dpkg-deb --root-owner-group --build "$tree" "$build"
}

rm -rf "$work"
stage
describe
pack

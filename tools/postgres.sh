#!/bin/sh
# Usage: postgres.sh unpack TREE
#        postgres.sh unpack-suite ROOT SUITE
#        postgres.sh serve TREE FOLDER [ROOT]
# A private PostgreSQL for tests and benchmarks. Installing Debian's packages would start a cluster,
# so `unpack` only extracts them. `serve` needs root: it copies the programs to FOLDER/bin, and
# becomes a new server that runs as nobody and listens only on a socket in FOLDER/data.
# `unpack-suite` takes another Debian suite's server with its libraries, for `serve` to chroot into.
# With STATEMENT_STATISTICS set, the server loads pg_stat_statements.
set -eu

as_root=$(dirname "$0")/as-root.sh
tree=$2

download() {
    server=$(apt-cache depends postgresql | grep -o -m 1 'postgresql-[0-9][0-9]*$') &&
        (cd "$tree.part" && apt-get download -qq "$server" "postgresql-client-${server#*-}")
}

# What the packages need and the system lacks, less the JIT compiler. Versions are left out, because
# a newer libpq would bring with it an upgrade, and a restart, of any server that is installed.
missing_libraries() {
    for package in "$tree.part"/*.deb; do
        dpkg-deb -f "$package" Depends
    done | tr ',' '\n' | awk '$1 ~ /^(lib|zlib|tzdata)/ && $1 !~ /llvm/ { print $1 }' | sort -u |
        while read -r library; do
            dpkg-query -W -f '${db:Status-Status}\n' "$library" 2>/dev/null | grep -qx installed ||
                echo "$library"
        done
}

unpack() {
    rm -rf "$tree" "$tree.part"
    mkdir -p "$tree.part"
    download || { "$as_root" apt-get update -qq && download; }
    missing_libraries | xargs -r "$as_root" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends
    for package in "$tree.part"/*.deb; do
        dpkg-deb -x "$package" "$tree.part"
    done
    (cd "$tree.part" && rm -rf ./*.deb usr/lib/postgresql/*/lib/bitcode usr/share/doc usr/share/locale)
    mv "$tree.part" "$tree"
}

unpack_suite() {
    "$(dirname "$0")/vm/debian.sh" system "$1" "$(dpkg --print-architecture)" "$tree.all" postgresql dash
    rm -rf "$tree" "$tree.part"
    mkdir -p "$tree.part/etc" "$tree.part/dev/shm"
    (
        cd "$tree.all"
        rm -rf usr/lib/postgresql/*/lib/bitcode usr/lib/*/libLLVM* usr/lib/*/libz3* usr/lib/*/*perl* \
            usr/lib/*/gconv usr/share/postgresql/*/man
        tar -c usr/lib* usr/bin/dash usr/bin/sh usr/share/postgresql usr/share/zoneinfo
    ) | tar -x -C "$tree.part"
    rm -rf "$tree.all"
    (cd "$tree.part" && ln -s usr/bin usr/lib* . && ln -s usr/lib/postgresql/*/bin programs)
    echo nobody:x:65534:65534::/:/bin/sh >"$tree.part/etc/passwd"
    mv "$tree.part" "$tree"
}

serve() {
    folder=$1 root=$2
    cp -R "$tree/usr" "$folder"
    chmod -R a+rX "$folder"
    [ -z "$root" ] || cp -R "$root" "$folder/root"
    cd "$folder"
    ln -s usr/lib/postgresql/*/bin bin
    if [ "$root" ]; then
        chmod -R a+rX root
        chmod 1777 root/dev/shm
        install -m 666 /dev/null root/dev/null
        install -d -o 65534 root/data
        ln -s root/data data
        programs=/programs data=/data
        set -- env -i /usr/sbin/chroot --userspec=65534:65534 --groups= root
    else
        install -d -o 65534 data
        programs=bin data=$PWD/data
        set -- setpriv --reuid=65534 --regid=65534 --clear-groups env -i
    fi
    "$@" "$programs/initdb" --no-sync --no-locale --auth=trust --username=root "$data" >/dev/null
    exec "$@" "$programs/postgres" -D "$data" -k "$data" -c listen_addresses= -c autovacuum=off \
        -c fsync=off -c jit=off ${STATEMENT_STATISTICS:+-c shared_preload_libraries=pg_stat_statements} \
        -c log_line_prefix=
}

case $1 in
unpack) unpack ;;
unpack-suite) unpack_suite "$3" ;;
serve) serve "$3" "${4:-}" ;;
*) echo "postgres.sh: write unpack, unpack-suite or serve, not $1" >&2 && exit 2 ;;
esac

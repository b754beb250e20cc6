#!/bin/bash
# Usage: install.sh install|uninstall BUILD VERSION
# The one list of installed files. make passes the folders in the environment. Nothing is written to
# BUILD, which under sudo belongs to someone else.
set -euo pipefail
shopt -s nullglob
umask 022

action=$1 build=$2 version=$3
here=$(dirname "$0")
own_libdir=$(realpath -ms "$BINDIR/../lib/tracebpf")
cmake_dir=$LIBDIR/cmake/tracebpf
doc_dir=$DATADIR/doc/tracebpf
presets=(loader/probes/presets/*.spans)

check_folders() {
    local name
    for name in PREFIX BINDIR LIBDIR INCLUDEDIR DATADIR MANDIR ZSHDIR UNITDIR PYTHONDIR; do
        if [[ ${!name}/ != /* ]]; then
            echo "$name is '${!name}'; give an absolute path, with \$HOME in place of ~" >&2
            exit 2
        fi
    done
}

# Usage: relative PATH FROM_FOLDER
relative() {
    realpath -ms --relative-to="$2" "$1"
}

# Usage: fill TEMPLATE [NAME=VALUE...]
# Prints it with each @NAME@ replaced.
fill() {
    local text pair names=("${presets[@]##*/}")
    text=$(<"$1")
    for pair in "${@:2}" "VERSION=$version" "PREFIX=$PREFIX" "DATADIR=$DATADIR" \
        "PRESETS=${names[*]%.spans}"; do
        text=${text//"@${pair%%=*}@"/"${pair#*=}"}
    done
    printf '%s\n' "$text"
}

# Usage: put MODE SOURCE PATH
put() {
    if [ "$action" = install ]; then
        install -D -T -m "$1" "$2" "$DESTDIR$3"
    else
        rm -f "$DESTDIR$3"
    fi
}

# Usage: put_filled PATH TEMPLATE [NAME=VALUE...]
put_filled() {
    put 644 "$2" "$1"
    [ "$action" != install ] || fill "${@:2}" >"$DESTDIR$1"
}

# Usage: put_link TARGET PATH
put_link() {
    rm -f "$DESTDIR$2"
    if [ "$action" = install ]; then
        mkdir -p "$DESTDIR${2%/*}"
        ln -s "$(relative "$1" "${2%/*}")" "$DESTDIR$2"
    fi
}

put_libraries() {
    local name
    for name in libtracebpf.so libtracebpf-markers.so; do
        put 644 "$build/$name.1" "$LIBDIR/$name.1"
        put_link "$LIBDIR/$name.1" "$LIBDIR/$name"
    done
    # --inject finds these by its own path, so that no folder is compiled in.
    for name in libtracebpf-inject.so libCXLActivityLogger.so; do
        put 644 "$build/$name" "$LIBDIR/$name"
        case $(relative "$LIBDIR" "$own_libdir") in
        . | ..) ;;
        *) put_link "$LIBDIR/$name" "$own_libdir/$name" ;;
        esac
    done
}

put_headers() {
    local file
    for file in usdt/*.h usdt/tracebpf/*.h; do
        put 644 "$file" "$INCLUDEDIR/${file#usdt/}"
    done
    put 644 lib/include/tracebpf/trace.h "$INCLUDEDIR/tracebpf/trace.h"
}

# Usage: put_pkg_config NAME DESCRIPTION [LIBRARY]
# shellcheck disable=SC2016 # pkg-config expands these
put_pkg_config() {
    put_filled "$LIBDIR/pkgconfig/$1.pc" "$here/tracebpf.pc.in" "NAME=$1" "DESCRIPTION=$2" \
        "LIBS=${3:+ -L\"\${libdir\}\" -l$3}" "LIBDIR=${LIBDIR/#"$PREFIX/"/'${prefix}/'}" \
        "INCLUDEDIR=${INCLUDEDIR/#"$PREFIX/"/'${prefix}/'}"
}

put_build_system_files() {
    put_pkg_config tracebpf "Span markers for C and C++, with nothing to link"
    put_pkg_config tracebpf-markers "Span markers as functions" tracebpf-markers
    put_pkg_config libtracebpf "Reads traces" tracebpf
    put_filled "$cmake_dir/tracebpf-config.cmake" "$here/tracebpf-config.cmake.in" \
        "INCLUDEDIR=$(relative "$INCLUDEDIR" "$LIBDIR")"
    put_filled "$cmake_dir/tracebpf-config-version.cmake" "$here/tracebpf-config-version.cmake.in"
}

put_help() {
    local file
    put_filled "$MANDIR/man1/tracebpf.1" docs/tracebpf.1
    put_filled "$DATADIR/bash-completion/completions/tracebpf" "$here/bash_completion.sh"
    put_filled "$ZSHDIR/_tracebpf" "$here/zsh_completion.zsh"
    for file in README.md CHANGELOG.md LICENSE docs/*.md docs/*/*.md docs/*.png; do
        put 644 "$file" "$doc_dir/$file"
    done
    for file in "${presets[@]}"; do
        put 644 "$file" "$DATADIR/tracebpf/presets/${file##*/}"
    done
}

put_unit() {
    put_filled "$UNITDIR/tracebpf@.service" "$here/tracebpf@.service.in" "BINDIR=$BINDIR"
    put 644 "$here/example.conf" "$DATADIR/tracebpf/example.conf"
}

# It is built only where there are Python's headers. Python adds its own compiled files.
put_python_package() {
    local file
    [ -n "$PYTHONDIR" ] || return 0
    rm -rf "$DESTDIR$PYTHONDIR/tracebpf/__pycache__"
    for file in usdt/python/tracebpf/*.py py.typed _native.abi3.so; do
        if [ "$action" != install ] || [ -e "$build/python/tracebpf/_native.abi3.so" ]; then
            put 644 "$build/python/tracebpf/${file##*/}" "$PYTHONDIR/tracebpf/${file##*/}"
        fi
    done
}

remove_own_folders() {
    local folder
    for folder in "$INCLUDEDIR/tracebpf" "$own_libdir" "$cmake_dir" "$doc_dir"{/docs/reference,/docs/internals,/docs,} \
        "$DATADIR"/tracebpf{/presets,} ${PYTHONDIR:+"$PYTHONDIR/tracebpf"}; do
        [ ! -d "$DESTDIR$folder" ] || rmdir --ignore-fail-on-non-empty "$DESTDIR$folder"
    done
}

check_folders
trap '[ -w "$DESTDIR$BINDIR" ] || echo "Use sudo, or set PREFIX to a folder of yours." >&2' EXIT
put 755 "$build/tracebpf" "$BINDIR/tracebpf"
put_libraries
put_headers
put_build_system_files
put_help
put_unit
put_python_package
[ "$action" = install ] || remove_own_folders
trap - EXIT
if [ -z "$DESTDIR" ] && [ "$EUID" = 0 ]; then
    PATH=$PATH:/sbin ldconfig || echo "Programs may not find the libraries until ldconfig has run." >&2
fi
echo "${action^}ed tracebpf $version in $DESTDIR$PREFIX."

#!/bin/sh
# Usage: packages.sh check|install SET...
# The one list of the Debian and Ubuntu packages that each make target needs.
set -eu

packages_of() {
    case $1 in
    build) echo gcc libc6-dev clang libbpf-dev libelf-dev zlib1g-dev uthash-dev libxxhash-dev \
        libjson-c-dev libiberty-dev libdw-dev libcapstone-dev pkg-config libcurl4-openssl-dev \
        python3-dev ;;
    test) echo g++ lld mold libcmocka-dev systemtap-sdt-dev python3-pytest python3-pytest-xdist \
        bpftrace strace valgrind \
        uftrace binutils-gold dwz musl-tools tmux openssl cmake man-db zsh bash-completion systemd ;;
    deb) echo dpkg-dev ;;
    static) echo libbz2-dev liblzma-dev libzstd-dev ;; # for the compressed files that elfutils reads
    roots) echo debootstrap git ;;
    python) echo python3-pip python3-setuptools python3-wheel git mypy ;;
    rust) echo cargo rust-clippy rustfmt git librust-cc-dev librust-tracing-dev \
        librust-tracing-subscriber-dev librust-tokio-dev librust-h2-dev ;;
    go) echo golang-go ;;
    viewers) echo nodejs chromium firefox-esr ;;
    js) echo nodejs npm ;;
    presets) echo default-jdk-headless ;;
    culprits) echo redis-tools "$(grep -qx ID=ubuntu /etc/os-release && echo linux-tools-generic || echo linux-perf)" ;;
    kernels) echo qemu-system-x86 qemu-system-arm cpio xz-utils debian-archive-keyring ;;
    arm64) echo gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
    fuzz) echo libclang-rt-dev ;;
    lint) echo clang-format clang-tidy shellcheck mypy flake8 liblttng-ust-dev ;;
    bench) echo python3 bpftrace lttng-tools liblttng-ust-dev uftrace ;;
    *) echo "packages.sh: no set is named $1" >&2 && return 1 ;;
    esac
}

is_present() {
    # Node.js, Rust and Go often come from elsewhere, and older releases ship gold within binutils.
    case $1 in
    nodejs) command -v node >/dev/null && return 0 ;;
    cargo | rustfmt | npm) command -v "$1" >/dev/null && return 0 ;;
    rust-clippy) command -v cargo-clippy >/dev/null && return 0 ;;
    golang-go) command -v go >/dev/null && return 0 ;;
    binutils-gold) command -v ld.gold >/dev/null && return 0 ;;
    esac
    [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null | sort -u | head -n 1)" = installed ]
}

mode=$1
shift
# On other distributions, the compiler will name what is missing.
command -v dpkg-query >/dev/null || exit 0

missing=
for set in "$@"; do
    packages=$(packages_of "$set")
    for package in $packages; do
        is_present "$package" || missing="$missing $package"
    done
done
[ -n "$missing" ] || exit 0

echo "Missing packages:$missing" >&2
if [ "$mode" = check ]; then
    echo "If the build fails, run \`make demo\`, or: sudo apt-get install$missing" >&2
    exit 0
fi
echo "Installing them with apt-get." >&2
as_root=$(dirname "$0")/as-root.sh
"$as_root" apt-get update -qq || echo "Going on with the package lists that we have." >&2
# shellcheck disable=SC2086 # one word for each package
"$as_root" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing

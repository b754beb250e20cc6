#!/bin/bash
# Usage: steps.sh STEP
# What a user with sudo does in the roots of run.sh.
set -euo pipefail

here=$(dirname "$0")
# The program gives the trace some events.
whoami='./app && grep -E "^(Uid|Gid|Groups):" /proc/self/status && echo ~'

get() {
    sudo DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >/dev/null
}

expect() {
    [ "$1" = "$2" ] || { echo "expected '$2', but got '$1'" >&2 && false; }
}

# Usage: count NAME TRACEBPF ARGUMENT...
# Prints how many spans of that name the trace has, in a file that is the user's.
count() {
    rm -f table.csv
    sudo "$2" -q -o table.csv "${@:3}" >&2 && [ -O table.csv ] &&
        awk -F , -v name="$1" '$1 == name { print $3 }' table.csv
}

make_demo() {
    sudo apt-get update -qq
    get make
    cd tracebpf
    make demo 2>&1 | tee ../demo.log
    grep -q '^request: the slowest' ../demo.log
    grep -q '"ph"' demo.json
    grep -q cache_lock demo.html
}

make_install() {
    cd tracebpf
    sudo make install
    expect "$(find . ! -user user)" ''
}

make_packages() {
    cd tracebpf
    make static
    make deb
    mkdir ../shipped
    cp build/{tracebpf-static,tracebpf_*.deb,libCXLActivityLogger.so} ../shipped/
    cc -Iusdt -o ../shipped/app "$here/app.c"
}

make_test() {
    cd tracebpf
    # The unit tests all need the same packages, so one stands for them.
    make test PYTEST_ARGS="$PYTEST_ARGS" UNIT_TESTS=tests/unit/heap.c
}

# Usage: check_account TRACEBPF USER
check_account() {
    expect "$(sudo "$1" -q -o stats:/dev/null --user "$2" -- sh -c "$whoami")" \
        "$(sudo -H -u "$2" sh -c "$whoami")"
}

# A directory's user comes from an NSS module, which a static glibc cannot safely load.
check_accounts() {
    check_account "$1" user
    sudo mv /usr/bin/id /usr/bin/id.away
    check_account "$1" user
    sudo mv /usr/bin/id.away /usr/bin/id
    get libnss-extrausers
    sudo sed -i -E 's/^(passwd|group):.*/& extrausers/' /etc/nsswitch.conf
    echo 'remote:x:4001:4001::/home/remote:/bin/sh' | sudo tee /var/lib/extrausers/passwd >/dev/null
    printf 'remote:x:4001:\nteam:x:4002:remote,user\n' | sudo tee /var/lib/extrausers/group >/dev/null
    check_account "$1" remote
    expect "$(sudo "$1" -q -o stats:/dev/null -- sh -c './app && id -G')" "$(id -G user)"
}

use_static() {
    cp shipped/tracebpf-static shipped/app .
    expect "$(/sbin/ldconfig -p | grep -E 'lib(bpf|elf|json-c)' || command -v cc)" ''
    sudo ./tracebpf-static doctor
    expect "$(count work ./tracebpf-static -- ./app)" 7
    expect "$(count work ./tracebpf-static --fast -- ./app)" 7
    expect "$(count main ./tracebpf-static --function app:main -- ./app)" 1
    expect "$(sudo ./tracebpf-static --inject amd -- ./app 2>&1 | grep -c 'copy it there')" 1
    cp shipped/libCXLActivityLogger.so .
    expect "$(count vendor ./tracebpf-static --inject amd -- ./app)" 11
    check_accounts ./tracebpf-static
}

# Usage: use_command PROGRAM
use_command() {
    expect "$(count work tracebpf -- "$1")" 7
    expect "$(count vendor tracebpf --inject nvtx,itt,amd -- "$1")" 11
    get python3
    expect "$(count work tracebpf -- python3 -c 'import tracebpf; tracebpf.span("work")(int.__neg__)(1)')" 1
    echo >module.py
    expect "$(count 'import module' tracebpf --preset python -- python3 -Bc 'import module')" 1
}

# shellcheck disable=SC2046 # one word for each flag
use_libraries() {
    cc -o app "$here/app.c" $(pkg-config --cflags --libs tracebpf)
    cc -o reader "$here/reader.c" $(pkg-config --cflags --libs libtracebpf)
    sudo tracebpf -q -o app.tbpf -- ./app
    expect "$(./reader app.tbpf)" 7
}

use_package() {
    get ./shipped/tracebpf_*.deb
    use_command shipped/app
    get gcc libc6-dev pkg-config
    use_libraries
    expect "$(dpkg --verify tracebpf)" ''
    sudo dpkg --purge tracebpf
    expect "$(find /usr -name '*tracebpf*')" ''
}

use_installed() {
    rm -rf tracebpf shipped
    use_libraries
    use_command ./app
    expect "$(man -w tracebpf | grep -c '^/usr/local/')" 1
}

"$1"

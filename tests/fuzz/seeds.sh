#!/bin/sh
# Usage: seeds.sh TARGET FOLDER
# Makes the inputs that a fuzz target starts from.
set -eu

# Small files, so that most mutations land in a header or a note.
library() {
    name=$1
    shift
    ${CC:-cc} -Iusdt -O2 -fPIC -shared -nostdlib -Wl,-z,noseparate-code,-z,max-page-size=4096 \
        "$@" -o "$folder/$name" -x c -
}

notes() {
    library own -s <<'END'
#include <tracebpf.h>
void work(const char *name)
{
    TRACEBPF_SCOPE_EX("work", "a" "b", name);
    TRACEBPF_BEGIN(name);
    TRACEBPF_INSTANT("tab\t");
    TRACEBPF_END();
}
END
    for level in 0 2; do
        library "stock$level" "-O$level" -fvisibility=hidden <<'END'
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>
__attribute__((section(".probes"))) unsigned short tracebpf_begin_semaphore, tracebpf_end_semaphore;
const char *names[4];
void work(const char *name, long i)
{
    DTRACE_PROBE1(tracebpf, begin, name);
    DTRACE_PROBE1(tracebpf, begin, names[1]);
    DTRACE_PROBE1(tracebpf, begin, names[i]);
    DTRACE_PROBE(tracebpf, end);
}
END
    done
    library foreign -fvisibility=hidden -Wl,--eh-frame-hdr <<'END'
#include <sys/sdt.h>
int counts[4];
void work(const char *name, short size, long i)
{
    DTRACE_PROBE3(app, start, name, size, counts[1]);
    DTRACE_PROBE(python, line);
    DTRACE_PROBE2(app, done, counts[i], 7);
}
END
}

specs() {
    cp loader/probes/presets/* "$folder"
    echo 'a:b(p=ptr(arg11), q="x") | c, d|e group="g h" with=f' >"$folder/rest"
}

functions() {
    library exceptions -x c++ tests/programs/calls.cpp </dev/null
    library shapes -D_GNU_SOURCE tests/programs/calls.c </dev/null
}

# Takes the fields of struct step in records.c, up to the strings.
step() {
    printf '%b' "$(printf '\\0%o' "$1" "$2" 0 9 "$3" 7 0 1 0 0 0 0 0 0 0 5 "$3" 9 0 2)" 'a\0g\0t'
}

records() {
    for kind in $(seq 0 26); do
        { step 1 0 1 && step "$kind" 0 2 && step 2 0 1 && step $((kind + 1)) 0 2; } >"$folder/$kind"
    done
    { step 1 1 1 && step 1 0 2 && step 1 0 3 && step 2 0 2 && step 2 1 1; } >"$folder/missing-end"
}

# A lease, its fence, a begin and an end, then a poll: the fields of struct step in pool.c.
pool() {
    for fields in '6 0 0 1 9 16 0 0 0' '9 0 1 1 9 16 0 0 0' '9 0 1 3 9 0 0 0 1' '9 0 1 3 9 0 0 0 2' '2 0 0 0 9 0 0 0 0'; do
        # shellcheck disable=SC2086 # one word for each field
        printf '%b' "$(printf '\\0%o' $fields 0 0 0 0 0 0 0)"
    done >"$folder/span"
}

# Bytes after the completion record are ignored, but the size says how capture.c reads a file.
capture() {
    for file in tests/data/*.tbpf; do
        for padding in '' . ..; do
            { cat "$file" && printf %s "$padding"; } >"$folder/${file##*/}${#padding}"
        done
    done
}

folder=$2
mkdir -p "$folder"
case $1 in
notes) notes ;;
specs) specs ;;
sql) echo "alter role \"a\" password E'b' /* c */; select \$x\$ d \$x\$, \$1, 2.5e-3 -- e" >"$folder/all" ;;
where) printf 'duration >= 5ms' >"$folder/time" && printf 'args.name!="a*[b]"' >"$folder/glob" ;;
functions) functions ;;
perf_map) printf '1000 20 one\n0x1010 0x8 two words\n2000 1 cut' >"$folder/all" ;;
records) records ;;
pool) pool ;;
json) cp tests/fuzz/json-seeds/* "$folder" ;;
capture) capture ;;
*) echo "seeds.sh: no target is named $1" >&2 && exit 2 ;;
esac

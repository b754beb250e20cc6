# bash completion for tracebpf. Subcommands, options and formats come from `tracebpf --help`.
# shellcheck shell=bash

# Usage: _tracebpf_offer WORDS [KEPT]
# Adds the words that match what follows KEPT, the part of the current word that is settled.
_tracebpf_offer() {
    mapfile -t -O "${#COMPREPLY[@]}" COMPREPLY < <(compgen -P "${2-}" -W "$1" -- "${cur#"${2-}"}")
}

# Usage: _tracebpf_help SED_PROGRAM
_tracebpf_help() {
    "${words[0]/#\~\//$HOME/}" ${subcommand:+"$subcommand"} --help 2>/dev/null | sed -nE "$1"
}

_tracebpf_output() {
    if [[ $cur == *:* ]]; then
        cur=${cur#*:}
    else
        _tracebpf_offer "$(_tracebpf_help '/^Formats/,/^$/s/^  ([a-z]+) .*/\1:/p')"
    fi
    _filedir
    [[ ${COMPREPLY[0]-} != *: ]] || compopt -o nospace +o filenames
}

# Fails if the previous word is no option that takes a value. Those in brackets need an equals sign.
_tracebpf_value() {
    local value joined=''
    [[ $prev =~ ^--?[a-z-]+$ ]] || return
    ! "$split" || joined='|\[='
    value=$(_tracebpf_help "s/^  ($prev, --[a-z-]+|.{4}$prev)( $joined)([^ ]+).*/\3/p")
    case $value in
    '') return 1 ;;
    PID*) _tracebpf_offer "$(cd /proc && echo [0-9]*)" "${cur%"${cur##*,}"}" ;;
    *FORMAT*) _tracebpf_output ;;
    FILE | TRACE=*) _filedir ;;
    COLUMN) _tracebpf_offer 'rate total self p50 p99 max lost name' ;;
    KEY*) _tracebpf_offer 'cgroup name parent process text thread' "${cur%"${cur##*,}"}" ;;
    [a-z]*) _tracebpf_offer "${value//[],|]/ }" "${cur%"${cur##*,}"}" ;;
    esac
    case $prev in
    --user) _tracebpf_offer "$(compgen -u)" ;;
    --name) _pnames ;;
    --unit) _tracebpf_offer "$(systemctl list-units --plain --no-legend 2>/dev/null | cut -d ' ' -f 1)" ;;
    --cgroup) _filedir -d ;;
    --preset) _tracebpf_offer '@PRESETS@' && _filedir spans ;;
    esac
    return 0
}

_tracebpf() {
    # shellcheck disable=SC2034 # _init_completion sets them all
    local cur prev words cword split subcommand='' others='' i
    _init_completion -s -n : || return

    ((cword == 1)) || [[ ${words[1]} == -* ]] || subcommand=${words[1]}
    for ((i = 1; i < COMP_CWORD; i++)); do
        if [[ ${COMP_WORDS[i]} == -- && ${subcommand:-top} == top ]]; then
            _command_offset $((i + 1))
            return
        fi
    done
    if _tracebpf_value; then
        return
    elif [[ $cur == -* ]]; then
        # The main help also has the subcommands' options, with their names in front.
        [[ $subcommand ]] || others='/^  .{4}--[^ ]+( [^ ]+)? +[a-z]+: /d;'
        _tracebpf_offer "$(_tracebpf_help "$others"'s/^  (-., | {4})(--[a-z-]+).*/\2/p')"
    elif ((cword == 1)); then
        _tracebpf_offer "$(_tracebpf_help 's/^  (sudo )?tracebpf ([a-z]+) .*/\2/p')"
    elif _tracebpf_help 's/^  tracebpf ([a-z]+) .*/\1/p' | grep -qxF -- "$subcommand"; then
        # Subcommands that need no sudo take files.
        _filedir
    fi
}

complete -F _tracebpf tracebpf

#compdef tracebpf
# Subcommands, options and formats come from `tracebpf --help`.

_tracebpf_output() {
  local -a formats=(${(M)manual[${manual[(i)Formats*]},-1]:#  [a-z]*})
  formats=(${formats/(#b)  ([a-z]##) ##(.[^ ]## ##|)/$match[1]:})
  compset -P 1 '[a-z]##:' || _describe -t formats format formats -S :
  _files
}

_tracebpf_preset() {
  _alternative 'presets:preset:(@PRESETS@)' 'files:file:_files -g "*.spans"'
}

# Usage: _tracebpf_action OPTION VALUE_NAME
# Sets REPLY to what completes the option's value.
_tracebpf_action() {
  case "$1 $2" in
    --user\ *) REPLY=_users ;;
    --name\ *) REPLY=_process_names ;;
    --cgroup\ *) REPLY=_directories ;;
    --preset\ *) REPLY=_tracebpf_preset ;;
    *\ PID*) REPLY='_sequence _pids' ;;
    *FORMAT*) REPLY=_tracebpf_output ;;
    *\ (FILE|TRACE=*)) REPLY=_files ;;
    --by\ *) REPLY='_sequence compadd - cgroup name parent process text thread' ;;
    *\ COLUMN) REPLY='(rate total self p50 p99 max lost name)' ;;
    *\ [a-z]*,*) REPLY="_sequence compadd - ${2//,/ }" ;;
    *\ [a-z]*) REPLY="(${2//\|/ })" ;;
    *) REPLY=' ' ;;
  esac
}

# Adds a spec to `specs` for each option in `manual`.
_tracebpf_options() {
  local line letter name kind value text REPLY
  for line in $manual; do
    [[ $line =~ '^  (-.|  ). (--[a-z-]+)( |\[=)([^ ]*) +(.*)' ]] || continue
    letter=${match[1]// /} name=$match[2] kind=$match[3] value=$match[4] text=$match[5]
    # The main help also has the subcommands' options, with their names in front.
    [[ -z $subcommand && $text == [a-z]##:\ * ]] && continue
    [[ $kind == ' ' ]] || value=${value%\]}
    _tracebpf_action $name $value
    text="[${text//(#m)[\[\]:]/\\$MATCH}]${value:+:${value//:/\\:}:$REPLY}"
    [[ -n $letter ]] && specs+=("*$letter${value:++}$text")
    [[ $kind == ' ' ]] && specs+=("*$name${value:+=}$text") || specs+=("*$name=-$text")
  done
}

_tracebpf() {
  local program=${words[1]/#\~\//$HOME/} subcommand MATCH MBEGIN MEND
  local -a manual specs subcommands match mbegin mend

  if (( CURRENT > 2 )) && [[ $words[2] != -* ]]; then
    subcommand=$words[2]
    shift words
    (( CURRENT-- ))
  fi
  local -i dashes=${words[(i)--]}
  if (( dashes < CURRENT )) && [[ $subcommand == (|top) ]]; then
    shift $dashes words
    (( CURRENT -= dashes ))
    _normal
    return
  fi
  manual=(${(f)"$(_call_program help ${(q)program} ${subcommand:+${(q)subcommand}} --help)"})
  if (( CURRENT == 2 )) && [[ -z $subcommand && $PREFIX != -* ]]; then
    subcommands=(${(M)manual:#  (sudo |)tracebpf [a-z]*})
    subcommands=(${subcommands/(#b)*tracebpf ([a-z]##)*  /$match[1]:})
    _describe -t commands subcommand subcommands
    return
  fi
  _tracebpf_options
  # Subcommands that need no sudo take files.
  (( ${manual[(I)  tracebpf ${(b)subcommand} *]} )) && specs+=('*:file:_files')
  _arguments -s -S : $specs
}

_tracebpf "$@"

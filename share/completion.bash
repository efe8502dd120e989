# shellcheck shell=bash
# Completion for penstock, penstockctl and penstock-bench. The words come from each one's --help.

# Adds those of the words on standard input that start with $cur. None of them is expanded.
_penstock_offer() {
    local word
    while read -r word; do
        [[ $word == "$cur"* ]] && COMPREPLY+=("$word")
    done
}

_penstock_names_in() {
    local path
    for path in "$1"/*"${2-}"; do
        [[ -e $path ]] && basename "$path" "${2-}"
    done
}

# The instances that `switch` takes, and once the word looks like one, their units' whole names.
_penstock_units() {
    local role
    for role in server client ""; do
        _penstock_names_in "/etc/openvpn/$role" .conf
        [[ $cur == openvpn* ]] &&
            _penstock_names_in "/etc/openvpn/$role" .conf | sed "s/^/openvpn${role:+-}$role@/"
    done
}

# _penstock_argument DAEMON SYNTAX: completes one argument, from its syntax such as [FILE|stdin].
_penstock_argument() {
    local choices choice
    IFS='|' read -ra choices <<<"${2//[][]/}"
    for choice in "${choices[@]}"; do
        case $choice in
        *FILE | PATH | MODULE | COMMAND | PROGRAM) _filedir ;;
        DIRECTORY) _filedir -d ;;
        USER) _penstock_offer < <(compgen -u) ;;
        GROUP) _penstock_offer < <(compgen -g) ;;
        PID) _penstock_offer < <(_penstock_names_in /run/penstock .sock) ;;
        UNIT) _penstock_offer < <(_penstock_units) ;;
        INTERFACE) _penstock_offer < <(_penstock_names_in /sys/class/net) ;;
        NIC...)
            _penstock_offer < <(_penstock_names_in /sys/class/net
                _penstock_names_in /sys/bus/pci/drivers/vfio-pci | grep :)
            __ltrim_colon_completions "$cur"
            ;;
        CIPHER | DIGEST)
            _penstock_offer < <("$1" "--show-${choice,,}s" 2>/dev/null | awk 'NR > 2 { print $1 }')
            ;;
        SIG* | SHA1 | [a-z0-9]*) _penstock_offer <<<"$choice" ;;
        esac
    done
}

# _penstock_daemon DAEMON FIRST: completes the daemon's arguments, which start at words[FIRST].
_penstock_daemon() {
    local help at syntax
    help=$("$1" --help 2>/dev/null)
    for ((at = cword - 1; at >= $2; at--)); do
        [[ ${words[at]} == --* ]] && break
    done
    if [[ $cur == -* ]]; then
        _penstock_offer < <(awk '/^  --/ { print $1 }' <<<"$help")
    elif ((at >= $2)); then
        read -ra syntax < <(awk -v name="${words[at]}" '/^  --/ && $1 == name' <<<"$help")
        _penstock_argument "$1" "${syntax[cword - at]-}"
    elif ((cword == $2)); then
        _filedir '@(conf|ovpn)'
    fi
}

_penstock() {
    local cur prev words cword
    _init_completion -n : || return
    _penstock_daemon "$1" 1
}

_penstockctl() {
    local cur prev words cword help at=1 usage
    _init_completion -n :@ || return
    help=$("$1" --help 2>/dev/null)
    [[ ${words[1]} == --pid || ${words[1]} == --instance ]] && at=3
    usage=$(awk -v name="${words[at]-}" '/^  [a-z]/ && $1 == name' <<<"$help")

    if [[ $prev == --pid ]]; then
        _penstock_argument "${1%ctl}" PID
    elif [[ $prev == --instance ]]; then
        _penstock_offer < <("$1" list --names 2>/dev/null)
        compopt -o filenames 2>/dev/null # so that the shell quotes a name
    elif ((cword == at)) && [[ $cur == -* ]]; then
        _penstock_offer < <(printf '%s\n' --instance --pid --help --version)
    elif ((cword == at)); then
        _penstock_offer < <(awk '/^  [a-z]/ { print $1 }' <<<"$help")
    elif [[ ${words[at]} == check ]]; then
        [[ ${words[at + 1]} == --elsewhere ]] && ((cword > at + 1)) && ((++at))
        [[ $cur == -* ]] && _penstock_offer <<<--elsewhere
        _penstock_daemon "${1%ctl}" $((at + 1))
    elif [[ $cur == -* ]]; then
        _penstock_offer < <(grep -oP '(?<=[[ ])--?[a-z][a-z-]*' <<<"$usage")
    elif [[ $prev == -* && $usage =~ "$prev "([A-Z]+)(]|$) ]]; then
        _penstock_argument "${1%ctl}" "${BASH_REMATCH[1]}"
    elif [[ $usage =~ (NIC\.\.\.|PROGRAM|UNIT) ]]; then
        _penstock_argument "${1%ctl}" "${BASH_REMATCH[1]}"
    fi
}

_penstock_bench() {
    local cur prev words cword help at syntax
    _init_completion -n : || return
    help=$(COLUMNS=200 "$1" --help 2>/dev/null)
    for ((at = cword - 1; at > 0; at--)); do
        [[ ${words[at]} == --* ]] && break
    done
    read -ra syntax < <(awk -F '  +' -v name="${words[at]} " 'index($2, name) == 1 { print $2 }' \
        <<<"$help")

    if [[ $cur == -* ]]; then
        _penstock_offer < <(grep -oP '^  (-h, )?\K--[a-z-]+' <<<"$help")
    elif [[ $prev == --only ]]; then
        _penstock_offer < <(grep -oP '^  --only ROWS +of \K.*' <<<"$help" | tr , '\n' |
            awk -v chosen="${cur%"${cur##*,}"}" '{ print chosen $0 }')
    elif ((cword - at < ${#syntax[@]})); then
        _penstock_argument "$1" "${syntax[cword - at]}"
    else
        _known_hosts_real -a -- "$cur"
    fi
}

complete -F _penstock penstock
complete -F _penstock_bench penstock-bench
complete -F _penstockctl penstockctl

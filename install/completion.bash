# Bash completion for lkvm. Commands and flags come from its help, so there is no list here to keep up.
# shellcheck shell=bash

# Offers each line of stdin that starts with $1. Not compgen -W, which would expand a VM's name.
_lkvm_offer() {
	local word
	while IFS= read -r word; do
		printf -v word %q "$word"
		if [[ $word == "$1"* ]]; then COMPREPLY+=("$word"); fi
	done
}

_lkvm_names() {
	"$1" list "${@:2}" 2>/dev/null |
		sed -nE 's/^ *[0-9]+ (.*[^ ]) +(running|paused|template|unresponsive|ended [0-9]+ \().*/\1/p'
}

_lkvm_images() {
	"$1" image list 2>/dev/null | sed '1d; s/ .*//'
}

_lkvm_help() {
	case $2 in
	image) "$1" image "${COMP_WORDS[2]}" --help ;;
	*) "$1" help "$2" ;;
	esac 2>/dev/null
}

# A switch that is on by default is of use only in its --no- form.
_lkvm_flags() {
	sed -nE -e 's/^( +(-[a-zA-Z], )?--)([a-z0-9-]+  .*\(default\))/\1no-\3/' \
		-e 's/^ +(-[a-zA-Z]( [A-Z]+)?, )?(--[a-z0-9-]+).*/\3/p'
}

# With nothing offered, bash completes a file's name.
_lkvm() {
	local lkvm=${1/#\~\//$HOME/} word=$2 previous=$3 command=${COMP_WORDS[1]} earlier states=(--run)
	COMPREPLY=()
	for earlier in "${COMP_WORDS[@]:0:COMP_CWORD}"; do
		[[ $earlier != -- ]] || return 0
	done
	[[ $previous != = ]] || previous=${COMP_WORDS[COMP_CWORD - 2]}
	[[ $command != logs && $command != wait ]] || states+=(--ended)

	if ((COMP_CWORD == 1)) || [[ $command == help ]]; then
		_lkvm_offer "$word" < <("$lkvm" help | sed -nE 's/^  ([a-z-]+) .*/\1/p')
	elif [[ $command == image ]] && ((COMP_CWORD == 2)); then
		_lkvm_offer "$word" <<<$'build\npull\nlist\nrm'
	elif [[ $word == -* ]]; then
		_lkvm_offer "$word" < <(_lkvm_help "$lkvm" "$command" | _lkvm_flags)
	elif [[ $command == run || $command == serve || $command == sandbox ]]; then
		[[ $previous != -i && $previous != --initrd || ! $word ]] ||
			_lkvm_offer "$word" < <(printf 'base\npython\n' && _lkvm_images "$lkvm")
	elif [[ $command == image && ${COMP_WORDS[2]} == rm ]]; then
		_lkvm_offer "$word" < <(_lkvm_images "$lkvm")
	elif [[ $command != restore && $previous =~ ^(-n|--name|--src|--except)$ ]]; then
		_lkvm_offer "$word" < <(_lkvm_names "$lkvm" "${states[@]}")
	elif [[ $command == cp && $word ]] && ! compgen -f -- "$word" >/dev/null; then
		_lkvm_offer "$word" < <(_lkvm_names "$lkvm" --run | sed 's/$/:/')
		compopt -o nospace 2>/dev/null
	fi
	return 0
}

complete -o default -F _lkvm lkvm

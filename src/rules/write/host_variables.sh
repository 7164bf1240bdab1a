#!/bin/sh
# Written by sifready: drops each of the host's variables that names a path which this container lacks.
# The list is split by IFS, since `*` matches no newline in the shell that older runtimes have built in.
# shellcheck disable=SC2163,SC3043
if [ -n "${__exported_env__:-}" ]; then
    __sifready_drop_missing() {
        local IFS='
'
        set -f
        for __sifready_entry in $__exported_env__; do
            __sifready_name=${__sifready_entry%%=*}
            __sifready_path=${__sifready_entry#*=}
            case $__sifready_name in
            NAMES) ;;
            *) continue ;;
            esac
            case $__sifready_path in
            /*) ;;
            *) continue ;;
            esac
            eval "__sifready_own=\${$__sifready_name+set}"
            if [ -z "$__sifready_own" ] && [ ! -e "$__sifready_path" ] && [ ! -e "${__sifready_path%%[: ]*}" ]; then
                export "$__sifready_name="
            fi
        done
        set +f
    }
    __sifready_drop_missing
    unset -f __sifready_drop_missing
    unset __sifready_entry __sifready_name __sifready_path __sifready_own
fi

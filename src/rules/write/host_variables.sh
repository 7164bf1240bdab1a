#!/bin/sh
# Written by sifready: drops each of the host's variables that names a path which this container lacks.
# shellcheck disable=SC2154,SC2163
__sifready_rest="${__exported_env__:-}
"
while [ -n "$__sifready_rest" ]; do
    __sifready_entry=${__sifready_rest%%
*}
    __sifready_rest=${__sifready_rest#*
}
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
unset __sifready_rest __sifready_entry __sifready_name __sifready_path __sifready_own

#!/bin/sh
# Written by sifready: drops the host's variables that would break this container. Pass one with --env to keep it.
# The list is split by IFS, since `*` matches no newline in the shell that older runtimes have built in.
# shellcheck disable=SC2163,SC2317,SC3043
if [ -n "${__exported_env__:-}" ]; then
    __sifready_drop_missing() {
        case $2 in
        /*) [ -e "$2" ] || [ -e "${2%%[: ]*}" ] || export "$1=" ;;
        esac
    }
    __sifready_drop_absent_locale() {
        case $2 in
        C | C.* | POSIX) ;;
        *) [ -e /usr/lib/locale/locale-archive ] || [ -d "/usr/lib/locale/$2" ] || [ -d "/usr/lib/locale/${2%%.*}.utf8" ] || export "$1=" ;;
        esac
    }
    __sifready_drop_packages() {
        local IFS=: kept='' folder
        for folder in $2; do
            case $folder in
            */site-packages | */site-packages/ | */dist-packages | */dist-packages/) ;;
            *) kept=$kept:$folder ;;
            esac
        done
        export "$1=${kept#:}"
    }
    __sifready_filter() {
        local IFS='
' entry name own action
        set -f
        for entry in $__exported_env__; do
            name=${entry%%=*}
            case $name in
            @PATHS@) action=drop_missing ;;
            @INSTALLATIONS@) action=drop ;;
            LANG | LC_ALL | LC_CTYPE) action=drop_absent_locale ;;
            PYTHONPATH) action=drop_packages ;;
            *) continue ;;
            esac
            eval "own=\${$name+set}"
            if [ -n "$own" ]; then
                continue
            elif [ "$action" = drop ]; then
                export "$name="
            else
                "__sifready_$action" "$name" "${entry#*=}"
            fi
        done
        set +f
    }
    __sifready_filter
    unset -f __sifready_filter __sifready_drop_missing __sifready_drop_absent_locale __sifready_drop_packages
fi

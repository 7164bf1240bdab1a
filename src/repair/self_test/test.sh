#!/bin/sh
# Written by sifready: checks that the command's libraries load and that each Python package imports.
# It uses only the shell's own commands, since an image may have no others.
# shellcheck disable=SC2317 # The calls are added for each image.

status=0

# program LOADER PROGRAM LIBRARY_PATH: asks the real loader for the libraries, and does not start the program.
program() {
    listing=$(LD_LIBRARY_PATH="$3${3:+:}${LD_LIBRARY_PATH:-}" LD_TRACE_LOADED_OBJECTS=1 "$1" --list "$2" 2>&1)
    loader_status=$?
    result=ok
    cause=
    while read -r line; do
        case $line in
        *libcuda.so*"not found"* | *libcuda.so*"No such file"* | *libnvidia-*"not found"* | *libnvidia-*"No such file"*)
            [ "$result" = FAIL ] || { result=skip; cause="needs the host's NVIDIA driver"; }
            ;;
        *"not found"* | *"rror while loading"* | *"Error loading"* | *"Error relocating"*)
            [ "$result" = FAIL ] || { result=FAIL; cause=$line; }
            ;;
        esac
    done <<END
$listing
END
    if [ "$result" = ok ] && [ "$loader_status" != 0 ]; then
        result=FAIL
        cause=$listing
    fi
    [ "$result" != FAIL ] || status=1
    printf '%-5s %s\n' "$result" "load $2${cause:+: $cause}"
}

# packages PYTHON COUNT: imports each package, and expects to find at least COUNT.
packages() {
    if "$1" -B -c 'import sys; sys.exit(3 if sys.version_info < (3, 8) else 0)'; then
        "$1" -B /.singularity.d/sifready_test.py "$2" || status=1
    elif [ $? = 3 ]; then
        printf '%-5s %s\n' skip "$1 is older than 3.8"
    else
        printf '%-5s %s\n' FAIL "$1 does not start"
        status=1
    fi
}

# Under the runtime's default `mount dev = yes`, a bind of /dev is mounted with nodev, which closes the GPUs too.
if ! true 2>&- >/dev/null; then
    printf '%-5s %s\n' FAIL "/dev/null cannot be opened: leave /dev out of --bind"
    echo failed
    exit 1
fi

# The checks for this image.

if [ "$status" = 0 ]; then echo passed; else echo failed; fi
exit "$status"

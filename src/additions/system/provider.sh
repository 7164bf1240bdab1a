#!/bin/sh
# Asks apt which package has a file. It is sourced by the %post that installs system packages.

# Makes `apt-get update` fetch the lists of files too. Debian has one for each component, and Ubuntu one for all.
# shellcheck disable=SC2016 # apt expands these itself.
want_lists_of_files() {
    for target in 'Parts $(COMPONENT)/' 'Whole '; do
        prefix="Acquire::IndexTargets::deb::SifreadyFiles${target%% *}"
        printf '%s::MetaKey "%sContents-$(ARCHITECTURE)";\n' "$prefix" "${target#* }"
        printf '%s::%s "Contents";\n' "$prefix" Identifier "$prefix" ShortDescription "$prefix" Description
        printf '%s::KeepCompressed "true";\n' "$prefix"
    done >>"$APT_CONFIG"
}

# Prints the package with the shortest name that has a file called $2 in a folder that matches $1.
package_with() {
    apt-get indextargets --format "\$(FILENAME)" 'Identifier: Contents' |
        sort -u |
        xargs -r /usr/lib/apt/apt-helper cat-file |
        grep -F "/$2 " |
        grep -E "^(usr/)?($1)/[^/ ]* " |
        sed 's/.* //' |
        tr , '\n' |
        sed 's|.*/||' |
        awk 'best == "" || length($0) < length(best) { best = $0 } END { print best }' |
        grep . && return
    echo "no package of the distribution has $2" >&2
    return 1
}

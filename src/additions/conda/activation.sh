#!/bin/sh
# Written by sifready: completes the activation of the conda environment.
# The runtime's own shell cannot read every package's script. So bash runs them, and prints the variables that they set.
if [ -d /opt/conda-env/etc/conda/activate.d ] && [ -x /bin/bash ]; then
    # With -p, bash ignores the host's BASH_ENV and functions.
    eval "$(/bin/bash -p -c '
        declare -A sifready_before
        for sifready_name in $(compgen -e); do sifready_before[$sifready_name]="=${!sifready_name}"; done
        . /.singularity.d/sifready-conda-hooks.sh >&2
        set +eu
        unset IFS
        printf -v sifready_q "\047"
        for sifready_name in $(compgen -e); do
            case $sifready_name in _ | PWD | OLDPWD) continue ;; esac
            sifready_value=${!sifready_name}
            [ "${sifready_before[$sifready_name]}" = "=$sifready_value" ] && continue
            sifready_value=${sifready_value//$sifready_q/$sifready_q\"$sifready_q\"$sifready_q}
            printf "export %s=%s\n" "$sifready_name" "$sifready_q$sifready_value$sifready_q"
        done
    ' </dev/null)"
elif [ -d /opt/conda-env/etc/conda/activate.d ]; then
    # shellcheck source=/dev/null
    . /.singularity.d/sifready-conda-hooks.sh
fi

#!/bin/sh
# Written by sifready: sources the activation scripts of the conda environment's packages.
for sifready_script in /opt/conda-env/etc/conda/activate.d/*.sh; do
    # shellcheck source=/dev/null
    if [ -f "$sifready_script" ]; then . "$sifready_script"; fi
done
unset sifready_script

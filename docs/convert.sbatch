#!/bin/bash
#SBATCH --job-name=sifready
#SBATCH --array=1-4
#SBATCH --cpus-per-task=8
#SBATCH --time=01:00:00

# Each task of the array takes its share of the list.
sifready batch images.txt --out-dir sifs --jobs "$SLURM_CPUS_PER_TASK" "$@"

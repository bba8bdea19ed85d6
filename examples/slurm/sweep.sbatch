#!/usr/bin/env bash
# A sweep as a Slurm job that requeues itself until it has finished.
#
#   sbatch examples/slurm/sweep.sbatch sweep.yaml --out runs/NAME
#
# Submit it with `branchsweep` on the PATH. Its arguments are those of `branchsweep run`.
#
#SBATCH --job-name=branchsweep
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=16
#SBATCH --gres=gpu:4
#SBATCH --mem=64G
#SBATCH --time=12:00:00
#SBATCH --signal=B:USR1@180
#SBATCH --requeue
#SBATCH --open-mode=append

# Slurm lists the GPUs that it grants here. Left unset, it would stand for all of the node's.
export CUDA_VISIBLE_DEVICES=${CUDA_VISIBLE_DEVICES-}
export OMP_NUM_THREADS=${SLURM_CPUS_PER_TASK:-1}

# USR1 warns of the time limit, and only this shell gets it. TERM, from scancel or preemption, goes
# to the sweep as well, and Slurm itself decides whether to requeue.
warned=false
trap 'warned=true; kill -USR1 "$sweep"' USR1
trap : TERM

branchsweep run "$@" &
sweep=$!
while kill -0 "$sweep" 2>/dev/null; do
  wait "$sweep"  # A signal ends the wait early.
done
wait "$sweep"
status=$?

if $warned && ((status > 128)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

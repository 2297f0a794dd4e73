#!/bin/bash
# annoshot template train.sbatch > train.sbatch && sbatch train.sbatch brexit out=runs/brexit
# One task per GPU. For more nodes: sbatch --nodes=2 train.sbatch ...
#SBATCH --job-name=annoshot
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append

# SLURM requeues a pre-empted job itself. Near the time limit it sends USR1, and this script does.
out_of_time=false
trap 'out_of_time=true; kill -USR1 "$step"' USR1
trap ':' TERM  # The tasks get it too. Stay until they have saved.

srun --kill-on-bad-exit=1 annoshot train "$@" &
step=$!
while true; do
    wait "$step"
    status=$?
    kill -0 "$step" 2>/dev/null || break  # A trap ends a wait early.
done

if $out_of_time && [ "$status" -ne 0 ]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"

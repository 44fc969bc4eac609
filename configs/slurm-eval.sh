#!/usr/bin/env bash
# One `vlrig eval` as a Slurm array job. Each task answers a shard, and the last to finish merges
# them into OUT/run. docs/guide/cluster.md has more.
#
#   sbatch --array=1-8 --gpus=1 --cpus-per-task=8 --time=12:00:00 slurm-eval.sh 8 OUT DATASET [FLAGS OF EVAL]
#
# With --index in place of OUT, the tasks index files and folders into a cache that they share:
#
#   sbatch --array=1-8 --gpus=1 --cpus-per-task=8 --time=12:00:00 slurm-eval.sh 8 --index PATH... [FLAGS]
#
# A stopped task resumes where it left off, whether it is requeued or submitted again.
#
#SBATCH --job-name=vlrig
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@60
set -euo pipefail

# The count is an argument because Slurm's own is wrong when only some tasks are submitted again.
if ! [[ $# -ge 3 && $1 =~ ^[1-9][0-9]*$ && ${SLURM_ARRAY_TASK_ID:-} =~ ^[0-9]+$ ]]; then
  echo "usage: sbatch --array=1-SHARDS slurm-eval.sh SHARDS OUT DATASET [FLAGS OF EVAL]" >&2
  exit 2
fi
count=$1 out=$2 vlrig=${VLRIG:-vlrig}
shift 2
# As in --shard, an array may count from 0 or from 1.
index=$((SLURM_ARRAY_TASK_ID == 0 ? count : SLURM_ARRAY_TASK_ID))

# Slurm does not requeue a task that reaches its time limit, so the task requeues itself just before.
trap 'scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"' USR1
# vlrig runs in the background, because a shell runs no trap while it waits for a foreground command.
if [ "$out" = --index ]; then
  "$vlrig" index "$@" --shard "$index/$count" &
else
  "$vlrig" eval "$@" --shard "$index/$count" --out "$out/shard-$index" &
fi
wait $!
trap '' USR1
[ "$out" != --index ] || exit 0

shards=()
for ((shard = 1; shard <= count; shard++)); do
  shards+=("$out/shard-$shard")
  if [ ! -e "$out/shard-$shard/summary.json" ]; then
    echo "Shard $shard is not finished, so the merge is left to a later task."
    exit 0
  fi
done
# Two tasks may finish at once. Merging twice does no harm.
flock "$out/merge.lock" "$vlrig" merge "${shards[@]}" --out "$out/run"

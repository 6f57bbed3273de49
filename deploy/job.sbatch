#!/usr/bin/env bash
# sbatch --nodes 4 --gpus-per-node 8 deploy/job.sbatch train.py ARGS
#
# Runs a worker on each GPU, or PROCESSES on each node, with a daemon beside the
# batch script that is started again if it dies. The nodes must share the home
# directory, which has the credential.
#SBATCH --ntasks-per-node=1
set -euo pipefail

state=$(mktemp -d)
# Jobs that share a node need different ports.
port=$((20000 + SLURM_JOB_ID % 9000))
muster credential new &>/dev/null || true
(
  trap 'kill "$daemon"; wait; exit' TERM
  while true; do
    muster serve --listen "0.0.0.0:$port" --state "$state" &
    daemon=$!
    wait "$daemon" || sleep 1
  done
) &
keeper=$!
trap 'kill "$keeper"; wait; rm -rf "$state"' EXIT

srun muster run --coordinator "$(hostname):$port" --nproc-per-node "${PROCESSES:-gpu}" --max-restarts 3 "$@"

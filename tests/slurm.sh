#!/usr/bin/env bash
# tests/slurm.sh BIN: starts BIN/muster under a real Slurm of one node, in
# namespaces of its own. Needs root, and Debian's slurmctld, slurmd and munge.
set -euo pipefail
if [[ $$ != 1 ]]; then
  isolated=(unshare --net --pid --uts --fork --kill-child --mount-proc)
  if ! "${isolated[@]}" true; then
    echo "slurm: skipped, as namespaces cannot be created here"
    exit
  fi
  exec timeout --signal=KILL 180 "${isolated[@]}" bash "$0" "$(realpath "$1")"
fi

PATH=$1:$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'status=$?; ((status == 0)) || tail -n 20 "$work"/*.log; rm -rf "$work"' EXIT
chmod 755 "$work"
hostname localhost
ip link set lo up
# Slurm resolves names only on a host that has an address besides loopback.
ip address add 10.77.0.1/32 dev lo
export HOME=$work XDG_CONFIG_HOME='' SLURM_CONF=$work/slurm.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=localhost
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
NodeName=localhost CPUs=4
PartitionName=all Nodes=ALL Default=YES
END
mungekey --create --keyfile "$work/munge.key"
munged --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
  --pid-file "$work/munge.pid" --log-file "$work/munge.log" --seed-file "$work/munge.seed"
slurmctld -D &>"$work/slurmctld.log" &
slurmd -D &>"$work/slurmd.log" &
until sinfo --noheader --format=%t 2>/dev/null | grep -qx idle; do sleep 0.2; done

srun muster run muster-check | grep 'rank 0 of 1,.* sum 1 verified'
srun --ntasks 2 muster run --nproc-per-node 2 muster-check | grep -c ' of 4,.* sum 10 verified' | grep -x 4
# shellcheck disable=SC2016
srun --ntasks 3 muster run sh -c 'echo $RANK/$WORLD_SIZE:$LOCAL_RANK/$LOCAL_WORLD_SIZE' |
  sort | xargs | grep -x '0/3:0/3 1/3:1/3 2/3:2/3'
if srun --ntasks 2 muster run false 2>"$work/failure.log"; then exit 1; fi
grep -c 'the first cause: rank . on host localhost' "$work/failure.log" | grep -x 2
PROCESSES=2 sbatch --wait --output "$work/batch.log" "$(dirname "$0")/../deploy/job.sbatch" muster-check
grep -c ' of 2,.* sum 3 verified' "$work/batch.log" | grep -x 2
echo "slurm: passed"

#!/usr/bin/env bash
# ./dev bench [NAMES]
set -euo pipefail
source tools/toolchain.sh
peers=$(environment peers)
bazel build //bench/... //cli:muster //examples:train

# In a network of its own, where reverse look-ups of loopback do not wait on DNS,
# as TCPStore's otherwise can for 10 seconds.
hosts=$(mktemp)
trap 'rm -f "$hosts"' EXIT
printf '%s localhost %s\n' 127.0.0.1 "$(hostname)" ::1 "" ::ffff:127.0.0.1 "" >"$hosts"
# shellcheck disable=SC2016
PATH=$PATH:/usr/sbin:/sbin unshare --user --map-root-user --net --mount sh -ec \
  'ip link set lo up; mount --bind "$0" /etc/hosts; ulimit -n "$(ulimit -Hn)"; exec "$@"' \
  "$hosts" "$peers/bin/python" bench/run.py "$@"

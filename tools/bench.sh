#!/usr/bin/env bash
# ./dev bench [NAMES]
set -euo pipefail
source tools/toolchain.sh
peers=$(environment bench)
bazel build //bench/... //cli:muster //examples:train

# What is built against the peers, and muster's own Python package.
export BENCH_BUILT=$PWD/dist/bench
if [[ ! $BENCH_BUILT/tcpstore_ranks -nt bench/tcpstore_ranks.cc || bench/stage.h -nt $BENCH_BUILT/tcpstore_ranks ]]; then
  mkdir -p "$BENCH_BUILT"
  "${CC%gcc}g++" -std=c++23 -O2 -DUSE_TORCH -I. -isystem "$peers/include" bench/tcpstore_ranks.cc \
    -L"$peers/lib" -Wl,-rpath,"$peers/lib" -ltorch_cpu -lc10 -Wl,--allow-shlib-undefined -o "$BENCH_BUILT/tcpstore_ranks"
fi
rm -rf "$BENCH_BUILT/python"
tools/wheel.sh "$BENCH_BUILT/python"
"$peers/bin/pip" install --quiet --target "$BENCH_BUILT/python" "$BENCH_BUILT"/python/*.whl
export PYTHONPATH=$BENCH_BUILT/python

# In a network of its own, where reverse look-ups of loopback do not wait on DNS,
# as TCPStore's otherwise can for 10 seconds.
hosts=$(mktemp)
trap 'rm -f "$hosts"' EXIT
printf '%s localhost %s\n' 127.0.0.1 "$(hostname)" ::1 "" ::ffff:127.0.0.1 "" >"$hosts"
# shellcheck disable=SC2016
PATH=$PATH:/usr/sbin:/sbin unshare --user --map-root-user --net --mount sh -ec \
  'ip link set lo up; mount --bind "$0" /etc/hosts; ulimit -n "$(ulimit -Hn)"; exec "$@"' \
  "$hosts" "$peers/bin/python" bench/run.py "$@"

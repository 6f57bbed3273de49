#!/usr/bin/env bash
# Builds programs with the system's compiler against the installed prefix $1, and runs them.
set -euo pipefail
cd "$(dirname "$0")/../.."
fake_gpu=$(realpath bazel-bin/tests/libfake_gpu.so)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset CC
export PATH=$1/bin:/usr/local/bin:/usr/bin:/bin PKG_CONFIG_PATH=$1/lib/pkgconfig

# expect TIMES TEXT COMMAND...
expect() { "${@:3}" | grep -c "$2" | grep -x "$1"; }

# shellcheck disable=SC2046
{
  g++ -std=c++23 examples/hello.cc $(pkg-config --cflags --libs muster) -o "$scratch/hello"
  gcc -std=c23 -Wall -Werror -pedantic examples/hello.c $(pkg-config --cflags --libs muster-c) -o "$scratch/hello_c"
}
cmake -S tests/consumer -B "$scratch/cmake" -DCMAKE_PREFIX_PATH="$1" >/dev/null
cmake --build "$scratch/cmake" --parallel 2 >/dev/null
for folder in "$scratch" "$scratch/cmake"; do
  expect 3 'the sum is 6' muster run -n 3 "$folder/hello"
  expect 3 'is in run-7' muster run -n 3 "$folder/hello_c"
done
engine() {
  expect 2 'survived: rank 2 .*the engine stalled' \
    muster run -n 3 --min-size 2 --on-failure=replace env "$@" "$scratch/cmake/engine"
}
engine
# The stand-in for NCCL was built by the toolchain, and needs its C++ library.
engine MUSTER_NCCL_LIBRARY="$fake_gpu" MUSTER_CUDA_LIBRARY="$fake_gpu" LD_PRELOAD="$1/lib/muster/libstdc++.so.6"

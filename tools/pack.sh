#!/usr/bin/env bash
# ./dev pack: the NCCL tests, for a GPU host that has no toolchain.
set -euo pipefail
source tools/bundle.sh
limit=$((60 << 20))
archive=dist/muster-gpu-tests.tar.gz
programs=(cli/muster cli/muster-check tests/conformance tests/conformance_test
  tests/reference_examples tests/gpu_test)

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
root=$stage/muster-gpu-tests
bazel build "${programs[@]}"
for program in "${programs[@]}"; do
  bundle "bazel-bin/$program" "$root/$program" "$root/lib"
done
cat >"$root/run" <<'END'
#!/bin/sh -e
cd "$(dirname "$0")"
tests/conformance_test --gtest_filter='*/nccl_*'
tests/gpu_test
END
chmod +x "$root/run"
mkdir -p dist
tar -C "$stage" -czf "$archive" muster-gpu-tests
size=$(stat -c %s "$archive")
echo "$archive: $((size >> 20)) MiB; unpack it and start muster-gpu-tests/run"
((size < limit))

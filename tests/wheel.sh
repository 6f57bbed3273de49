#!/usr/bin/env bash
# Builds the wheel, and tests it in clean virtual environments outside the
# checkout: on Python 3.11 alone, and on a later one with PyTorch.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/toolchain.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
./dev wheel "$scratch"

"$(environment cxx)/bin/python3" -m venv "$scratch/oldest"
"$(environment peers)/bin/python3" -m venv --system-site-packages "$scratch/torch"
"$scratch/torch/bin/pip" install --quiet grpcio protobuf
for name in oldest torch; do
  "$scratch/$name/bin/pip" install --quiet "$scratch"/*.whl numpy pytest pytest-timeout
  env -u MUSTER_TOOLCHAIN PATH="$scratch/$name/bin:/usr/bin:/bin" PYTHONDONTWRITEBYTECODE=1 \
    pytest -q -p no:cacheprovider --timeout=180 "$@" tests/python
done

#!/usr/bin/env bash
# ./dev format
set -euo pipefail
source tools/toolchain.sh
PATH=$(environment lint)/bin:$PATH

files '*.cc' '*.h' | xargs clang-format -i
files '*.bzl' '*BUILD.bazel' WORKSPACE | xargs buildifier
buf format --write proto
ruff format --quiet

#!/usr/bin/env bash
# ./dev lint
set -euo pipefail
source tools/toolchain.sh
lint=$(environment lint)/bin

files '*.cc' '*.h' | xargs "$lint/clang-format" --dry-run --Werror
files '*.bzl' '*BUILD.bazel' WORKSPACE |
  xargs "$lint/buildifier" -mode=check -lint=warn \
    -warnings=-native-cc-binary,-native-cc-common,-native-cc-info,-native-cc-library,-native-cc-test,-native-cc-toolchain,-native-cc-toolchain-suite
"$lint/buf" lint proto
"$lint/buf" format --diff --exit-code proto
"$lint/ruff" check --quiet
"$lint/ruff" format --quiet --check
bazel build //python:_core.pyi
typed=$(mktemp -d)
trap 'rm -rf "$typed"' EXIT
cp -R python/muster python/*.py "$typed"
cp bazel-bin/python/_core.pyi "$typed/muster"
"$lint/mypy" --strict --ignore-missing-imports --cache-dir=/dev/null --no-error-summary \
  bench examples/*.py tools/*.py "$typed"
files '*.sh' '*.sbatch' dev .ci/run | xargs "$lint/shellcheck" --external-sources

if ! diff <(files '*.cc' '*.h' '*.proto' | sort) \
  <(grep -oE '[^"]+\.(cc|h|proto)"' build_variables.bzl | tr -d '"' | sort); then
  echo "lint: build_variables.bzl must list each source once ('<' is missing from it)" >&2
  exit 1
fi

bazel build --keep_going --aspects=//tools:clang_tidy.bzl%clang_tidy \
  --output_groups=clang_tidy --define="clang_tidy=$lint/clang-tidy" //...

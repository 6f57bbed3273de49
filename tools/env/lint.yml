# The linters, and the compiler for the fuzz target.
channels: [conda-forge, nodefaults]
dependencies:
  - clang-tools=22.1
  - clangxx=22.1
  - compiler-rt=22.1
  - buildifier=8.5
  - buf=1.66
  - ruff=0.16
  - shellcheck
  - mypy

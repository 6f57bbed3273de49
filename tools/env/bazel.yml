# Bazel links its own, older gRPC, so it cannot share a prefix with cxx.yml.
channels: [conda-forge, nodefaults]
dependencies:
  - bazel=7.7.1

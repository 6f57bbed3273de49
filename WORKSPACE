workspace(name = "muster")

# Stands in for the repository that Bazel would otherwise download.
local_repository(
    name = "rules_cc",
    path = "third_party/rules_cc",
)

load("//third_party:backends.bzl", "gloo_repository", "mpi_repository", "nccl_repository")
load("//third_party:prefix.bzl", "prefix_repository")

prefix_repository(name = "prefix")

nccl_repository(name = "nccl")

gloo_repository(name = "gloo")

mpi_repository(name = "mpi")

"""Macros that take their sources from build_variables.bzl."""

load("//:build_variables.bzl", "SOURCES")

def sources(name):
    """Returns the files listed for target `name` of the calling package."""
    package = native.package_name()
    return [path.removeprefix(package + "/") for path in SOURCES[package + ":" + name]]

def muster_library(name, **kwargs):
    files = sources(name)
    native.cc_library(
        name = name,
        srcs = [f for f in files if f.endswith(".cc")],
        hdrs = [f for f in files if f.endswith(".h")],
        **kwargs
    )

def muster_binary(name, **kwargs):
    native.cc_binary(name = name, srcs = sources(name), **kwargs)

def muster_test(name, deps = [], copts = [], env = {}, size = "medium", relayed = False, **kwargs):
    """A GoogleTest program.

    Args:
      name: the target.
      deps: as for cc_test.
      copts: the same.
      env: the same.
      size: the same.
      relayed: adds the target relayed_NAME, whose workers go through a relay.
      **kwargs: passed to cc_test.
    """
    native.cc_library(
        name = name + "_cases",
        srcs = sources(name),
        # Test bodies take far longer to optimize than to run.
        copts = ["-O0", "-U_FORTIFY_SOURCE", "-Wno-dangling-else"] + copts,
        deps = deps + ["@prefix//:gtest"],
        alwayslink = True,
    )
    for prefix, more in [("", {})] + ([("relayed_", {"RELAY": "1"})] if relayed else []):
        native.cc_test(name = prefix + name, size = size, env = env | more, deps = [name + "_cases"], **kwargs)

def protoc(name, protos, suffixes, flags, plugin = None, **kwargs):
    """Runs protoc on files of //proto.

    Args:
      name: the target.
      protos: paths below proto/.
      suffixes: what replaces ".proto" in the names of the outputs.
      flags: the kinds of output, such as "cpp" for --cpp_out.
      plugin: the gRPC plugin, if "grpc" is among the flags.
      **kwargs: passed to genrule.
    """
    tools = ["@prefix//:bin/protoc"]
    command = ["$(location %s) -Iproto" % tools[0]]
    if plugin:
        tools.append("@prefix//:bin/" + plugin)
        command.append("--plugin=protoc-gen-grpc=$(location %s)" % tools[1])
    command += ["--%s_out=$(RULEDIR)" % flag for flag in flags]
    native.genrule(
        name = name,
        srcs = native.glob(["**/*.proto"]),
        outs = [p.removesuffix(".proto") + s for p in protos for s in suffixes],
        cmd = " ".join(command + ["proto/" + p for p in protos]),
        tools = tools,
        **kwargs
    )

"""Runs clang-tidy on each source file as a Bazel action, so results are cached.

Headers are checked as part of the files that include them.
"""

load("@prefix//:defs.bzl", "PREFIX")

def _clang_tidy_aspect(target, ctx):
    if CcInfo not in target or target.label.workspace_name or "no-clang-tidy" in ctx.rule.attr.tags:
        return []
    contexts = [target[CcInfo].compilation_context] + [
        dep[CcInfo].compilation_context
        for dep in getattr(ctx.rule.attr, "implementation_deps", [])
    ]
    context = cc_common.merge_compilation_contexts(compilation_contexts = contexts)
    flags = ctx.actions.args()
    flags.add_all(["-std=c++23", "-fopenmp-simd", "--target=x86_64-conda-linux-gnu"])
    flags.add("--gcc-toolchain=" + PREFIX)
    flags.add("--sysroot=%s/x86_64-conda-linux-gnu/sysroot" % PREFIX)
    flags.add_all(context.defines, format_each = "-D%s")
    flags.add_all(context.quote_includes, before_each = "-iquote")

    # muster's own public headers must not count as a system's.
    flags.add("-Iinclude")
    flags.add_all(
        [path for path in context.system_includes.to_list() if path != "include"],
        before_each = "-isystem",
    )

    stamps = []
    for source in getattr(ctx.rule.files, "srcs", []):
        if not source.is_source or source.extension != "cc":
            continue
        stamp = ctx.actions.declare_file("%s.tidy/%s" % (target.label.name, source.path))
        ctx.actions.run_shell(
            inputs = depset([source, ctx.file._config], transitive = [context.headers]),
            outputs = [stamp],
            command = '"$1" --quiet "$2" -- "${@:4}" 2>&1 && touch "$3"',
            arguments = [ctx.var["clang_tidy"], source.path, stamp.path, flags],
            mnemonic = "ClangTidy",
            progress_message = "Linting " + source.path,
        )
        stamps.append(stamp)
    return [OutputGroupInfo(clang_tidy = depset(stamps))]

clang_tidy = aspect(
    implementation = _clang_tidy_aspect,
    attrs = {"_config": attr.label(default = "//:.clang-tidy", allow_single_file = True)},
)

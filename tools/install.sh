#!/usr/bin/env bash
# ./dev install PREFIX
set -euo pipefail
source tools/bundle.sh
prefix=$1
private=$prefix/lib/muster

bazel build //cli:muster //cli:muster-check //:libmuster.so //c:libmuster_c.so \
  //comm:libmuster_gloo.so //comm:libmuster_mpi.so
bundle bazel-bin/cli/muster "$prefix/bin/muster" "$private"
bundle bazel-bin/cli/muster-check "$prefix/bin/muster-check" "$private"
bundle bazel-bin/libmuster.so "$prefix/lib/libmuster.so.0" "$private"
# The plugins keep their paths to Gloo and MPI, which must be the host's own.
install bazel-bin/comm/libmuster_{gloo,mpi}.so "$private"

rm -rf "${private:?}/c"
bundle bazel-bin/c/libmuster_c.so "$prefix/lib/libmuster_c.so" "$private/c"
isolate "$private/c" "$prefix/lib/libmuster_c.so"

mkdir -p "$prefix/lib/pkgconfig" "$prefix/lib/cmake/muster" "$prefix/include/muster-c/muster"
# Apart from the rest, so that it does not bring muster's Abseil into view.
cp --no-preserve=mode include/muster/c.h "$prefix/include/muster-c/muster"
cp -R --no-preserve=mode include/muster "$MUSTER_TOOLCHAIN/include/absl" "$prefix/include"

# -lmuster finds this script, which adds the Abseil that the headers use.
# libstdc++ is there as the library needs a newer one than many systems have.
{
  echo "INPUT(libmuster.so.0 AS_NEEDED("
  (cd "$prefix/lib" && printf '%s\n' muster/libabsl_* muster/libstdc++.so.6)
  echo "))"
} >"$prefix/lib/libmuster.so"

for file in tools/package/*; do
  [[ $file == *.pc ]] && folder=pkgconfig || folder=cmake/muster
  sed "s/@VERSION@/$(version)/" "$file" >"$prefix/lib/$folder/${file##*/}"
done
echo "installed in $prefix"

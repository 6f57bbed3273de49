#!/usr/bin/env bash
# ./dev install PREFIX
set -euo pipefail
source tools/bundle.sh
prefix=$1
private=$prefix/lib/muster

bazel build //cli:muster //cli:muster-check //:libmuster.so \
  //comm:libmuster_gloo.so //comm:libmuster_mpi.so
bundle bazel-bin/cli/muster "$prefix/bin/muster" "$private"
bundle bazel-bin/cli/muster-check "$prefix/bin/muster-check" "$private"
bundle bazel-bin/libmuster.so "$prefix/lib/libmuster.so.0" "$private"
# The plugins keep their paths to Gloo and MPI, which must be the host's own.
install bazel-bin/comm/libmuster_{gloo,mpi}.so "$private"

mkdir -p "$prefix/include" "$prefix/lib/pkgconfig"
cp -R --no-preserve=mode include/muster "$MUSTER_TOOLCHAIN/include/absl" "$prefix/include"

# -lmuster finds this script, which adds the Abseil that the headers use.
# libstdc++ is there as the library needs a newer one than many systems have.
{
  echo "INPUT(libmuster.so.0 AS_NEEDED("
  (cd "$prefix/lib" && printf '%s\n' muster/libabsl_* muster/libstdc++.so.6)
  echo "))"
} >"$prefix/lib/libmuster.so"

cat >"$prefix/lib/pkgconfig/muster.pc" <<'END'
prefix=${pcfiledir}/../..

Name: muster
Description: Rendezvous and coordination for distributed jobs
Version: 0
Cflags: -I${prefix}/include
Libs: -L${prefix}/lib -lmuster -Wl,-rpath,${prefix}/lib -Wl,-rpath,${prefix}/lib/muster
END
echo "installed in $prefix"

#!/usr/bin/env bash
# ./dev wheel [FOLDER]
set -euo pipefail
source tools/bundle.sh
modules=(_core.abi3.so _core.cpython-311-x86_64-linux-gnu.so)
bazel build //cli:muster //cli:muster-check //comm:libmuster_{gloo,mpi}.so \
  //python:_core.pyi "${modules[@]/#///python:}"

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
package=$root/muster
install -D -m 644 -t "$package" python/muster/*.py python/muster/py.typed bazel-bin/python/_core.pyi
install -m 644 python/_muster_entry_points.py "$root"
for name in muster muster-check; do
  bundle "bazel-bin/cli/$name" "$package/bin/$name" "$package/lib"
done
for name in "${modules[@]}"; do
  bundle "bazel-bin/python/$name" "$package/$name" "$package/lib"
done
# Gloo comes along from the system. MPI must be the host's own, so it does not.
bundle bazel-bin/comm/libmuster_gloo.so "$package/lib/libmuster_gloo.so" "$package/lib" '/lib(c|m|pthread|dl|rt)\.so'
install bazel-bin/comm/libmuster_mpi.so "$package/lib"
# shellcheck disable=SC2016
patchelf --set-rpath '$ORIGIN' "$package/lib/libmuster_mpi.so"
isolate "$package/lib" "$package"/bin/* "$package"/*.so

info=$root/muster_dist-$(version).dist-info
mkdir -p "$info" "$1"
cat - README.md >"$info/METADATA" <<END
Metadata-Version: 2.1
Name: muster-dist
Version: $(version)
Summary: Rendezvous and coordination for distributed jobs
Requires-Python: >=3.11
Description-Content-Type: text/markdown

END
cat >"$info/WHEEL" <<END
Wheel-Version: 1.0
Generator: muster
Root-Is-Purelib: false
Tag: cp311-abi3-linux_x86_64
END
cp python/entry_points.txt "$info"
python3 -I -m wheel pack --dest-dir "$1" "$root"

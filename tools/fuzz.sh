#!/usr/bin/env bash
# ./dev fuzz [SECONDS [core|tcpstore]]: libFuzzer, under ASan and UBSan.
set -euo pipefail
source tools/toolchain.sh
clang=$(environment lint)/bin/clang++
target=${2:-core}
work=${XDG_CACHE_HOME:-$HOME/.cache}/muster/fuzz/$target
mkdir -p "$work/corpus"

# Bazel's compiler is GCC, which has no libFuzzer. NDEBUG_SANITIZER keeps Abseil's
# tables laid out as in its prebuilt library, and the ABI flag its names as GCC has them.
bazel build //proto/...
flags=(-std=c++23 -O1 -gline-tables-only -DNDEBUG -DNDEBUG_SANITIZER -fclang-abi-compat=17
  "-fsanitize=address,undefined" -fno-sanitize-recover=all
  --target=x86_64-conda-linux-gnu "--gcc-toolchain=$MUSTER_TOOLCHAIN"
  "--sysroot=$MUSTER_TOOLCHAIN/x86_64-conda-linux-gnu/sysroot")
patterns=('server/core/*.cc' tests/fuzz/feed.cc)
[[ $target == core ]] || patterns=(tcpstore/parser.cc)
mapfile -t sources < <(files "${patterns[@]}" 'wire/*.cc' "tests/fuzz/${target}_fuzzer.cc")
sources+=(bazel-bin/proto/muster/{v1/{link,operator,request,result},journal/v1/journal}.pb.cc)
rm -f "$work"/*.o
# shellcheck disable=SC2016
printf '%s\n' "${sources[@]}" | cat -n |
  xargs -P "$(nproc)" -L 1 bash -c '"${@:2:$#-3}" -c "${@: -1}" -o "$1/${*: -2:1}.o"' - "$work" \
    "$clang" "${flags[@]}" -fsanitize=fuzzer-no-link -I. -isystem bazel-bin/proto \
    -isystem "$MUSTER_TOOLCHAIN/include"
read -ra libraries < <(PKG_CONFIG_PATH=$MUSTER_TOOLCHAIN/lib/pkgconfig pkg-config --libs protobuf)
"$clang" "${flags[@]}" -fsanitize=fuzzer -fuse-ld=lld "$work"/*.o "${libraries[@]}" \
  "-Wl,-rpath,$MUSTER_TOOLCHAIN/lib" -o "$work/fuzzer"
# Abseil and protobuf poison spare capacity in their headers, and their prebuilt
# code does not undo it.
export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0
"$work/fuzzer" "-max_total_time=${1:-600}" -max_len=2048 -len_control=0 \
  "-artifact_prefix=$work/" "$work/corpus"

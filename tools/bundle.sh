# shellcheck shell=bash
# Copies programs out of the build, with the toolchain's libraries that they need.

# bundle FROM TO LIBRARIES [PATTERN]: copies file FROM to TO, and what it needs of
# the toolchain to the folder LIBRARIES. All find each other by relative paths.
# With a PATTERN, the system's libraries that do not match it come too.
bundle() {
  local from=$1 to=$2 libraries=$3 name path
  mkdir -p "$libraries"
  install -D --strip --strip-program="${CC%gcc}strip" "$from" "$to"
  patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$to")" "$libraries")" "$to"
  # ldd lists the indirect ones too.
  while read -r name _ path _; do
    [[ $path == "$MUSTER_TOOLCHAIN"/* || ! $path =~ ${4:-.} ]] || continue
    [[ ! $libraries/$name -nt $path ]] || continue
    install --strip --strip-program="${CC%gcc}strip" "$path" "$libraries/$name"
    # shellcheck disable=SC2016
    patchelf --set-rpath '$ORIGIN' "$libraries/$name"
  done < <(ldd "$from" | grep '=> /')
}

# isolate LIBRARIES FILE...: gives the libraries in that folder, and every symbol
# that they define, names of their own, also where the FILEs use them. They then
# meet no other Abseil, protobuf, OpenSSL or C++ library in the same process.
isolate() {
  local libraries=$1 names file needs=()
  shift
  # A process can have only one unwinder, and any system's will do.
  rm -f "$libraries"/libgcc_s.so.1
  names=$(mktemp)
  defined() { "${CC%gcc}nm" --dynamic --defined-only --without-symbol-versions "$@" | awk 'NF == 3 && $2 != "A" { print $3 }' | sort -u; }
  # shellcheck disable=SC2046
  comm -23 <(defined "$libraries"/*) <(defined $(ldd "$1" | awk '/lib(c|m|gcc_s)\.so/ { print $3 }')) |
    awk '$1 != "MusterNewBackend" { print $1, "_muster_" $1 }' >"$names"
  for file in "$libraries"/*; do
    file=${file##*/}
    [[ $file == libmuster_* ]] && continue
    needs+=(--replace-needed "$file" "libmuster_${file#lib}")
    mv "$libraries/$file" "$libraries/libmuster_${file#lib}"
    patchelf --set-soname "libmuster_${file#lib}" "$libraries/libmuster_${file#lib}"
  done
  for file in "$libraries"/* "$@"; do
    patchelf --rename-dynamic-symbols "$names" "$file"
    patchelf "${needs[@]}" "$file"
  done
  rm "$names"
}

version() { sed -nE 's/.*kVersion\[\] = "(.*)";/\1/p' wire/version.h; }

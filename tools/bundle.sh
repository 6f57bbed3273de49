# shellcheck shell=bash
# Copies programs out of the build, with the toolchain's libraries that they need.

# bundle FROM TO LIBRARIES: copies file FROM to TO, and what it needs to the
# folder LIBRARIES. All find each other by relative paths.
bundle() {
  local from=$1 to=$2 libraries=$3 name path
  mkdir -p "$libraries"
  install -D --strip --strip-program="${CC%gcc}strip" "$from" "$to"
  patchelf --set-rpath "\$ORIGIN/$(realpath --relative-to="$(dirname "$to")" "$libraries")" "$to"
  # ldd lists the indirect ones too.
  while read -r name _ path _; do
    [[ $path == "$MUSTER_TOOLCHAIN"/* && ! $libraries/$name -nt $path ]] || continue
    install --strip --strip-program="${CC%gcc}strip" "$path" "$libraries/$name"
    # shellcheck disable=SC2016
    patchelf --set-rpath '$ORIGIN' "$libraries/$name"
  done < <(ldd "$from" | grep '=> /')
}

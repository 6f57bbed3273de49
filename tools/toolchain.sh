# shellcheck shell=bash
# Installs and activates the environments pinned in tools/env. Source it from
# the top of the checkout.

# Prints the prefix of environment $1, installing it first if need be. A prefix
# is named after its file's contents, so checkouts with equal pins share it.
environment() {
  local file=$PWD/tools/env/$1.yml cache=${XDG_CACHE_HOME:-$HOME/.cache}/muster
  local prefix installer
  prefix=$cache/$1-$(sha256sum <"$file" | cut -c1-12)
  if [[ ! -e $prefix/.complete ]]; then
    installer=$(type -P micromamba mamba conda | head -1) || true
    installer=${installer:-${MAMBA_EXE:-${CONDA_EXE:-}}}
    if [[ -z $installer ]]; then
      echo "dev: install micromamba, mamba or conda first; it fetches the toolchain" >&2
      return 1
    fi
    mkdir -p "$cache"
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      echo "dev: installing the $1 environment in $prefix"
      rm -rf "$prefix"
      "$installer" env create --yes --prefix "$prefix" --file "$file" &>"$prefix.log" ||
        { cat "$prefix.log"; exit 1; }
      touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || return 1
  fi
  echo "$prefix"
}

activate() {
  local bazel
  bazel=$(environment bazel)
  MUSTER_TOOLCHAIN=$(environment cxx)
  MUSTER_ABI3=$(environment abi3)
  export MUSTER_TOOLCHAIN MUSTER_ABI3
  export CC=$MUSTER_TOOLCHAIN/bin/x86_64-conda-linux-gnu-gcc
  export JAVA_HOME=$bazel/lib/jvm
  export PATH=$MUSTER_TOOLCHAIN/bin:$bazel/bin:$PATH
}

# Prints the checkout's files that match the patterns, committed or not.
files() {
  git ls-files --cached --others --exclude-standard -- "$@" |
    while read -r file; do [[ ! -e $file ]] || echo "$file"; done
}

#!/usr/bin/env bash
# tests/deploy.sh BIN: checks the systemd unit and the Kubernetes manifests.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/toolchain.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

sed "s|/usr/local/bin|$1|" deploy/muster.service >"$scratch/muster.service"
systemd-analyze verify --recursive-errors=no "$scratch/muster.service"

"$(environment cxx)/bin/python3" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet kubernetes-validate
"$scratch/venv/bin/kubernetes-validate" --strict deploy/*.yaml

# Each flag must be one that its command has.
has_flags() {
  grep -vE '^ *#' "$2" | grep -oE -- ' --[a-z-]+' | while read -r flag; do
    "$bin/muster" "$1" --help | grep -E -- "${flag}[ ,]" >/dev/null || { echo "$2: no flag $flag" >&2; exit 1; }
  done
}
bin=$1
has_flags serve deploy/muster.service
has_flags serve deploy/kubernetes-daemons.yaml
has_flags run deploy/kubernetes-job.yaml

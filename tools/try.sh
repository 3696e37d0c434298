#!/usr/bin/env bash
# Installs what is missing, builds the command, and loads a file.
# Usage: tools/try.sh [FILE [options of 'weightlift load']]. With no file, it makes a sample and removes it.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
# shellcheck source=tools/packages.sh
source "$root/tools/packages.sh"

install_packages "${command_packages[@]}"
(cd "$root" && cmake --preset command --log-level=WARNING && cmake --build --preset command) >&2
weightlift=$root/build/command/bin/weightlift
echo "The command is $weightlift" >&2

if (($# == 0)); then
  sample=$root/build/command/sample.bin
  trap 'rm -f "$sample"' EXIT
  head -c 256000123 /dev/urandom >"$sample"
  # Out of the page cache, as a model is after a restart.
  dd of="$sample" oflag=nocache conv=notrunc,fdatasync count=0 status=none </dev/null
  set -- "$sample"
fi
"$weightlift" load "$@"

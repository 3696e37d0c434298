#!/usr/bin/env bash
# Builds the wheel, installs it beside PyTorch and safetensors, and tests it. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tests/bindings/python/wheel.sh
source tests/bindings/python/wheel.sh
install_packages fuse3 rclone
trap 'rm -rf "$work"/scratch*' EXIT
make_pinned_venv build/linters linters.txt # For the test of the types.

# The files must be on a drive, which /tmp may not be.
run_pytest() { "$clients/bin/pytest" -q --tb=short -rsf -p no:cacheprovider --basetemp "$work/scratch$1" "${@:2}"; }
if (($# > 0)); then
  run_pytest 1 tests/bindings/python "$@"
else
  apart=(tests/bindings/python/test_{installing,patch_clients}.py)
  run_pytest 1 "${apart[@]}" &
  first=$!
  run_pytest 2 tests/bindings/python "${apart[@]/#/--ignore=}" --ignore tests/bindings/python/test_gpu.py &
  wait_for_all "$first" $!
  run_pytest 3 tests/bindings/python/test_gpu.py
fi

#!/usr/bin/env bash
# Builds the wheel, installs it beside PyTorch and safetensors, and tests it. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh
install_packages "${command_packages[@]}" git python3-dev python3-venv
# shellcheck source=tests/clients/environment.sh
source tests/clients/environment.sh

work=$PWD/build/python
trap 'rm -rf "$work"/scratch*' EXIT
rm -f "$work"/*.whl
"$clients/bin/pip" wheel --quiet --no-build-isolation --config-settings "build-dir=$work/cmake" --wheel-dir "$work" .
PATH=$PATH:$clients/bin "$clients/bin/auditwheel" repair --wheel-dir "$work" "$work"/*-linux_*.whl 2>"$work/repair.log" ||
  { cat "$work/repair.log" && exit 1; }
WEIGHTLIFT_WHEEL=$(echo "$work"/*manylinux*.whl)
export WEIGHTLIFT_WHEEL
make_pinned_venv build/linters linters.txt # For the test of the types.
"$clients/bin/pip" install --quiet --root-user-action ignore --force-reinstall "$WEIGHTLIFT_WHEEL"

# The files must be on a drive, which /tmp may not be.
run_pytest() { "$clients/bin/pytest" -q --tb=short -rsf -p no:cacheprovider --basetemp "$work/scratch$1" "${@:2}"; }
if (($# > 0)); then
  run_pytest 1 tests/bindings/python "$@"
else
  run_pytest 1 tests/bindings/python/test_installing.py &
  installing=$!
  run_pytest 2 tests/bindings/python --ignore tests/bindings/python/test_installing.py --ignore tests/bindings/python/test_gpu.py &
  wait_for_all "$installing" $!
  run_pytest 3 tests/bindings/python/test_gpu.py
fi

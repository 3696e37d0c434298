# shellcheck shell=bash
# Sourced from the repository's root. Builds the wheel in $work, and installs it in build/clients.

# shellcheck source=tools/packages.sh
source tools/packages.sh
install_packages "${command_packages[@]}" git python3-dev python3-venv
# shellcheck source=tests/clients/environment.sh
source tests/clients/environment.sh

work=$PWD/build/python
rm -f "$work"/*.whl
"$clients/bin/pip" wheel --quiet --no-build-isolation --config-settings "build-dir=$work/cmake" --wheel-dir "$work" .
PATH=$PATH:$clients/bin "$clients/bin/auditwheel" repair --wheel-dir "$work" "$work"/*-linux_*.whl 2>"$work/repair.log" ||
  { cat "$work/repair.log" && exit 1; }
WEIGHTLIFT_WHEEL=$(echo "$work"/*manylinux*.whl)
export WEIGHTLIFT_WHEEL
"$clients/bin/pip" install --quiet --root-user-action ignore --force-reinstall "$WEIGHTLIFT_WHEEL"

#!/usr/bin/env bash
# Installs and packages the release preset, and builds and runs other projects against it in each way.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh

install_packages "${test_packages[@]}" clang-19 dpkg-dev file git make python3-pytest
[[ -d build/release ]] || cmake --preset release
cmake --build --preset release
/usr/bin/python3 -B -m pytest -q --tb=short -rsfP -p no:cacheprovider --show-capture=stdout tests/clients/consumers "$@"

#!/usr/bin/env bash
# Compares the release preset's command with the safetensors and gguf packages, on real models, which it downloads.
# Usage: tests/clients/reference/run.sh [MODEL...]; the default is google-t5/t5-small.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh

install_packages "${test_packages[@]}"
[[ -d build/release ]] || cmake --preset release
cmake --build --preset release --target weightlift-cli
make_pinned_venv build/reference reference.txt

export WEIGHTLIFT=$PWD/build/release/bin/weightlift WEIGHTLIFT_MODELS=${*:-google-t5/t5-small}
cd build/reference
PYTHONPATH=../../tests/command bin/python -B ../../tests/clients/reference/test_reference.py -v

#!/usr/bin/env bash
# Compares the release preset's command with the safetensors and gguf packages, on real models, which it downloads.
# Usage: tests/clients/reference/run.sh [MODEL...]; the default is google-t5/t5-small.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh

install_packages python3-venv
cmake --build --preset release --target weightlift-cli
[[ -x build/reference/bin/pip ]] || /usr/bin/python3 -m venv build/reference
build/reference/bin/pip install --quiet safetensors gguf huggingface_hub numpy

export WEIGHTLIFT=$PWD/build/release/bin/weightlift WEIGHTLIFT_MODELS=${*:-google-t5/t5-small}
cd build/reference
PYTHONPATH=../../tests/command bin/python -B ../../tests/clients/reference/test_reference.py -v

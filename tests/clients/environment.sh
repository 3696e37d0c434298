# shellcheck shell=bash
# Sourced from the repository's root. Installs ExecuTorch, llama.cpp and a CPU-only PyTorch in build/clients.

clients=$PWD/build/clients
if [[ ! -e $clients/complete ]]; then
  if ! command -v micromamba >/dev/null; then
    echo "llama.cpp and PyTorch come from conda-forge: put micromamba on the PATH." >&2
    exit 1
  fi
  rm -rf "$clients"
  micromamba create --quiet --yes --prefix "$clients" --channel conda-forge --override-channels \
    python=3.13 pip pytorch-cpu=2.14 llama.cpp=9222
  "$clients/bin/pip" install --quiet --no-compile --root-user-action ignore \
    executorch==1.5.1 'safetensors==0.8.*' transformers gguf pytest nanobind scikit-build-core
  touch "$clients/complete"
fi

executorch=$clients/lib/python3.13/site-packages/executorch
# shellcheck disable=SC2034
client_options=("-Dexecutorch_DIR=$executorch/share/cmake" "-DWEIGHTLIFT_LLAMA_CPP_PREFIX=$clients")

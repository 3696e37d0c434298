#!/usr/bin/env bash
# Has vLLM load models through us and with its default loader. It installs vLLM, and downloads a small model.
# Usage: tests/clients/vllm/run.sh [PYTEST_ARGUMENT... | python ARGUMENT...]; the second runs Python in its place.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../../.."
# shellcheck source=tests/bindings/python/wheel.sh
source tests/bindings/python/wheel.sh
install_packages iproute2

# Its makers' wheel is for GPUs, and most of what it asks for is needed only there.
venv=$PWD/build/vllm
if ! cat "$clients/pins" .ci/pins/vllm.txt | cmp -s - "$venv/pins"; then
  "$clients/bin/python" -m venv --clear --system-site-packages "$venv"
  "$venv/bin/pip" install --quiet --no-compile --no-deps --requirement .ci/pins/vllm.txt
  cat "$clients/pins" .ci/pins/vllm.txt >"$venv/pins"
fi
export HF_HUB_DISABLE_TELEMETRY=1 WEIGHTLIFT_MODEL=$venv/model
"$clients/bin/python" -c 'import huggingface_hub, sys
huggingface_hub.snapshot_download(sys.argv[1], local_dir=sys.argv[2], allow_patterns=sys.argv[3:])' \
  HuggingFaceTB/SmolLM2-135M-Instruct "$WEIGHTLIFT_MODEL" config.json model.safetensors

if [[ ${1:-} == python ]]; then
  shift
else
  trap 'rm -rf "$venv/scratch"' EXIT
  set -- -m pytest -q --tb=short -rsf -p no:cacheprovider --disable-warnings --basetemp "$venv/scratch" tests/clients/vllm "$@"
fi
# vLLM would report its use, and look for its address by calling out. So it gets a network with only loopback.
as_root unshare --net env VLLM_NO_USAGE_STATS=1 VLLM_HOST_IP=127.0.0.1 VLLM_TARGET_DEVICE=cpu CUDA_VISIBLE_DEVICES= \
  HF_HUB_OFFLINE=1 GLOO_SOCKET_IFNAME=lo WEIGHTLIFT_MODEL="$WEIGHTLIFT_MODEL" PYTHONPATH=bench/scripts:tests/bindings/python \
  sh -c 'ip link set lo up && exec "$@"' - "$venv/bin/python" "$@"

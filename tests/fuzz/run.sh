#!/usr/bin/env bash
# Runs the three parsers' fuzzers side by side. Usage: tests/fuzz/run.sh [SECONDS]; the default is 600.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh

install_packages "${test_packages[@]}" clang-19 libclang-rt-19-dev
cmake --preset fuzz
cmake --build build/fuzz --target fuzz_safetensors fuzz_gguf fuzz_index

corpus=build/fuzz/corpus
mkdir -p "$corpus"/{safetensors,gguf,index}
echo '{"__metadata__":{"k":"v","n":[1]},"a":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]},
  "b":{"dtype":"F4","shape":[3],"data_offsets":[24,26]},"c":{"dtype":"X","shape":[],"data_offsets":[26,99]}}' \
  >"$corpus/safetensors/seed"
echo '{"metadata":{"total_size":1},"weight_map":{"a":"./x.safetensors","b":"sub/y","c":"a/.b/c.."}}' >"$corpus/index/seed"
iconv -t UTF-16 "$corpus/index/seed" >"$corpus/index/wide"
PYTHONPATH=tests/command WEIGHTLIFT='' python3 -B -c '
import struct, sys
from checkpoints import gguf, gguf_key, gguf_string
keys = [gguf_key(b"general.alignment", 4, struct.pack("<I", 32)), gguf_key(b"a", 9, struct.pack("<IQ", 8, 1) + gguf_string(b"x"))]
sys.stdout.buffer.write(gguf([(b"q", [32, 2], 2, 0), (b"n", [3], 99, 64)], keys, bytes(96))[4:])' >"$corpus/gguf/seed"

runs=()
for parser in safetensors gguf index; do
  "build/fuzz/bin/fuzz_$parser" -max_total_time="${1:-600}" -max_len=4096 -malloc_limit_mb=64 -verbosity=0 \
    -print_funcs=0 -print_final_stats=1 -artifact_prefix="build/fuzz/$parser-" "$corpus/$parser" 2>&1 | sed "s/^/$parser: /" &
  runs+=($!)
done
wait_for_all "${runs[@]}"

#!/usr/bin/env bash
# Builds the core for ARM. For aarch64 it runs the tests under qemu-user with each page size; for 32 bits it only
# compiles. Options go to cmake.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
# shellcheck source=tools/packages.sh
source tools/packages.sh

install_packages cmake ninja-build libfmt-dev googletest qemu-user g++-aarch64-linux-gnu g++-arm-linux-gnueabihf
cmake --preset arm32 "$@"
cmake --build build/arm32
cmake --preset aarch64 "$@"
cmake --build build/aarch64 --target core_test_static

for page_bytes in 4096 16384 65536; do
  echo "== aarch64, pages of $page_bytes bytes"
  WEIGHTLIFT_SEEDS=100 qemu-aarch64 -p "$page_bytes" build/aarch64/bin/core_test_static --gtest_brief=1 \
    --gtest_filter='-*uring:*heap_pool:*udmabuf_pool'
done

#!/bin/sh
# What x86-64 Linux can show of a Mac: that Sinter builds for it, and that the NEON kernels are right.
# It needs zig from PyPI, and Debian's clang, g++-aarch64-linux-gnu, googletest and qemu-user.
set -eu
cd "$(dirname "$0")/.."
neon=$1/neon
mac=$1/mac

echo "The cpu target's NEON kernels, built by clang as on a Mac"
cmake -S . -B "$neon" -G Ninja --log-level=ERROR -Wno-deprecated -DCMAKE_BUILD_TYPE=Plain -DSINTER_TORCH=OFF -DSINTER_TESTS=ON \
  -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ \
  -DFETCHCONTENT_SOURCE_DIR_GOOGLETEST=/usr/src/googletest >/dev/null
ninja -C "$neon" -j "$JOBS" --quiet sinter_tests
CC="clang --target=aarch64-linux-gnu" qemu-aarch64 -L /usr/aarch64-linux-gnu "$neon/sinter_tests" --gtest_brief=1 \
  --gtest_filter='*/cpu_neon:Functions*'

echo "The core for arm64 macOS, compiled and linked, and src/torch compiled"
export ZIG_GLOBAL_CACHE_DIR="$mac/cache" ZIG_LOCAL_CACHE_DIR="$mac/cache"
torch=$(python cmake/find_torch.py | cut -d ';' -f 1)
set -- python -m ziglang c++ -target aarch64-macos.14.0 -std=c++20 -O0 -g0 -fno-sanitize=undefined -Wall -Werror \
  -Wno-nullability-completeness -Isrc -Iinclude -I"$neon/embedded" -isystem "$torch/include" -DAT_PER_OPERATOR_HEADERS
mkdir -p "$mac"
"$@" -x c++-header src/torch/precompiled.h -o "$mac/precompiled.pch"
find src/torch -name '*.cpp' | xargs -P "$JOBS" -I {} "$@" -include-pch "$mac/precompiled.pch" -c {} -o "$mac/unused.o"
# shellcheck disable=SC2046
"$@" -shared -o "$mac/libsinter_core.dylib" $(find src -name '*.cpp' ! -path 'src/torch/*' ! -path 'src/target/vulkan/*')

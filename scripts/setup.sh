#!/usr/bin/env bash
# Installs what a job needs and does not have yet: Debian or Ubuntu packages, then Python packages
# in .venv. Each job includes those before it: build, test, lint. The others add to `test`:
# `models` PyTorch, and `sanitizers` Clang with its tools.
set -euo pipefail
cd "$(dirname "$0")/.."
job=${1:?usage: scripts/setup.sh build|test|lint|models|sanitizers}

packages=(build-essential cmake ninja-build python3-venv
  libxxhash-dev libjansson-dev libpthreadpool-dev libnanopb-dev libstb-dev libexif-dev libcmocka-dev
  libvulkan-dev glslang-dev)
requirements=()
if [[ $job != build ]]; then
  packages+=(file pkg-config chromium mesa-vulkan-drivers vulkan-validationlayers)
  requirements+=(test)
fi
[[ $job == lint ]] && packages+=(clang-tidy)
[[ $job == models ]] && packages+=(iproute2)
[[ $job == sanitizers ]] && packages+=(clang libclang-rt-dev llvm)
[[ $job == lint || $job == models ]] && requirements+=("$job")
# Without a CUDA toolkit, NVIDIA's wheels give the headers and NVRTC.
[[ -e ${CUDA_HOME:-/usr/local/cuda}/include/nvrtc.h ]] || requirements+=(cuda)

missing=()
for package in "${packages[@]}"; do
  [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
    missing+=("$package")
done
if ((${#missing[@]})); then
  echo "Installing ${missing[*]}"
  apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  "${apt[@]}" update
  "${apt[@]}" install --no-install-recommends "${missing[@]}" >/dev/null
fi

# Cooperative matrices, which make fp16 fast on Vulkan, are newer than some releases' packages.
from_conda_forge() { # FOLDER DEBIAN_PACKAGE LEAST_VERSION PACKAGE...
  dpkg --compare-versions "$(dpkg-query -W -f '${Version}' "$2")" lt "$3" || return 0
  [[ ! -e .deps/$1 ]] || return 0
  command -v micromamba >/dev/null && echo "Installing ${*:4} into .deps/$1" &&
    micromamba create -q -y -p "$PWD/.deps/$1" --override-channels -c conda-forge "${@:4}" && return
  rm -rf ".deps/$1"
  echo "Going on with the system's $2, which is older than $3: see docs/vulkan.md#set-up"
}
from_conda_forge glslang glslang-dev 15.1 'glslang=16' 'libvulkan-headers=1.4'
[[ $job != test ]] ||
  from_conda_forge lavapipe mesa-vulkan-drivers 26.2 'mesa-lavapipe=26' vulkan-validation-layers

for name in "${requirements[@]}"; do
  file=scripts/requirements/$name.txt
  cmp -s "$file" ".venv/$name.installed" && continue
  echo "Installing $file into .venv"
  [[ -x .venv/bin/pip ]] || python3 -m venv .venv
  .venv/bin/pip install --quiet --requirement "$file"
  cp "$file" ".venv/$name.installed"
done

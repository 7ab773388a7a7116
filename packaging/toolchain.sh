# shellcheck shell=bash
# Sourced by `dev`: the compiler and the libraries from conda-forge, in build/toolchain.

toolchain=$PWD/build/toolchain
case $(uname -m) in
  x86_64) platform=linux-64 ;;
  *) platform=linux-$(uname -m) ;;
esac
lock=packaging/toolchain-$platform.lock

toolchain_packages() {
  sed -e '/^#/d' -e '/^$/d' -e "s/{platform}/$platform/" "$1"
}

need_micromamba() {
  if ! command -v micromamba >/dev/null; then
    echo "dev: this needs micromamba on the path. It is one file, and needs no root:" \
      "see docs/install.md" >&2
    exit 2
  fi
}

use_toolchain() {
  [[ ${CONDA_BUILD_SYSROOT:-} != "$toolchain"/* ]] || return 0
  need_micromamba
  local list=$lock packages
  [[ -f $list ]] || list=packaging/toolchain.txt
  mapfile -t packages < <(toolchain_packages "$list")
  conda_env build/toolchain "${packages[@]}"
  local triple
  triple=$(uname -m)-conda-linux-gnu
  export PATH=$toolchain/bin:$PATH CONDA_BUILD_SYSROOT=$toolchain/$triple/sysroot
  export CC=$toolchain/bin/$triple-gcc CXX=$toolchain/bin/$triple-g++
  export CMAKE_PREFIX_PATH=$toolchain PKG_CONFIG_LIBDIR=$toolchain/lib/pkgconfig
  export CMAKE_TOOLCHAIN_FILE=$PWD/cmake/conda.cmake NCCL_ROOT=$toolchain
}

run_lock() {
  need_micromamba
  local packages
  mapfile -t packages < <(toolchain_packages packaging/toolchain.txt)
  rm -rf build/toolchain
  conda_env build/toolchain "${packages[@]}"
  {
    echo "# Written by ./dev lock, from toolchain.txt."
    basename -s .json build/toolchain/conda-meta/*.json | sed -E 's/-([^-]+)-([^-]+)$/==\1=\2/'
  } >"$lock"
}

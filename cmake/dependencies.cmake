# Every library comes from the system, or from conda-forge. `dev` lists the Debian packages, and
# packaging/toolchain.txt the others.

# require(NAME VERSION LEAST)
function(require name version least)
  if(NOT version)
    set(trouble "it is missing")
  elseif(version VERSION_LESS least)
    set(trouble "this one is ${version}")
  else()
    return()
  endif()
  message(FATAL_ERROR "samesum needs ${name} ${least} or later, and ${trouble}. "
    "In a checkout, `SAMESUM_TOOLCHAIN=conda ./dev build` fetches all that it needs, without root, "
    "and `./dev wheel` makes a wheel that needs nothing.")
endfunction()

# pkg_require(TARGET MODULE LEAST)
macro(pkg_require target module least)
  pkg_check_modules(${target} QUIET IMPORTED_TARGET ${module})
  require(${module} "${${target}_VERSION}" ${least})
endmacro()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  require(g++ ${CMAKE_CXX_COMPILER_VERSION} 12)
endif()
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG QUIET)
require(abseil "${absl_VERSION}" 20220623)
pkg_require(hwy libhwy 1.0.3)
pkg_require(xxhash libxxhash 0.8.0) # XXH3 is stable from there.
if(SAMESUM_KERNELS_ONLY)
  return()
endif()

find_package(OpenSSL QUIET)
require(OpenSSL "${OPENSSL_VERSION}" 3)
pkg_check_modules(ucx IMPORTED_TARGET ucx>=1.12) # Without it, hosts have only TCP.
if(SAMESUM_PYTHON_ONLY)
  return()
endif()

# Only its own config knows what a recent Protobuf links, and Debian's has none.
find_package(Protobuf CONFIG QUIET)
if(NOT Protobuf_FOUND)
  find_package(Protobuf MODULE QUIET)
endif()
require(Protobuf "${Protobuf_VERSION}" 3.21)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json CONFIG QUIET)
require(nlohmann-json "${nlohmann_json_VERSION}" 3.11)
pkg_require(zip libzip 1.7)
if(SAMESUM_ARITHMETIC_ONLY)
  return()
endif()

find_package(CLI11 CONFIG QUIET)
require(CLI11 "${CLI11_VERSION}" 2.1)
find_package(gRPC CONFIG QUIET) # pkg-config takes many seconds to follow its links to abseil.
require(gRPC "${gRPC_VERSION}" 1.51)
pkg_require(prometheus prometheus-cpp-core 1.0)
pkg_require(http libmicrohttpd 0.9.71)
pkg_require(gnutls gnutls 3.6)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

# Every library comes from the system. The file `dev` lists the Debian packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl CONFIG REQUIRED)
pkg_check_modules(hwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash>=0.8.0) # XXH3 is stable from 0.8.0.
if(SAMESUM_KERNELS_ONLY)
  return()
endif()

find_package(OpenSSL REQUIRED)
pkg_check_modules(ucx IMPORTED_TARGET ucx>=1.12) # Without it, a group stays on one host.
if(SAMESUM_PYTHON_ONLY)
  return()
endif()

find_package(Protobuf REQUIRED)
find_package(ZLIB REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
pkg_check_modules(zip REQUIRED IMPORTED_TARGET libzip)
if(SAMESUM_ARITHMETIC_ONLY)
  return()
endif()

find_package(CLI11 CONFIG REQUIRED)
find_package(gRPC CONFIG REQUIRED) # pkg-config takes many seconds to follow its links to abseil.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
pkg_check_modules(http REQUIRED IMPORTED_TARGET libmicrohttpd>=0.9.71 gnutls)
find_library(GRPC_REFLECTION grpc++_reflection REQUIRED)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

cmake_minimum_required(VERSION 3.22)
project(samesum VERSION 0.1.0 LANGUAGES C CXX)

option(SAMESUM_TESTS "Build the tests" ON)
option(SAMESUM_KERNELS_ONLY "Build only what needs no gRPC or protobuf" OFF)
set(SAMESUM_SANITIZE "" CACHE STRING "Passed to -fsanitize=, such as address,undefined or thread")

include(cmake/toolchain.cmake)
include(cmake/dependencies.cmake)
include(cmake/part.cmake)

add_subdirectory(base)
add_subdirectory(kernels)
if(NOT SAMESUM_KERNELS_ONLY)
  #PARTS
endif()

if(SAMESUM_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# Each folder in ops/ is an operator. This writes the lists through which the registry, the SIMD
# code and the GPU code find them, so that a new one needs no edit elsewhere.

set(operator_lists ${PROJECT_BINARY_DIR}/operator_lists)

# List NAME gets LINE for each of the FILES in those folders, with \1 for the file and \2 for its folder.
function(list_operators name line)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/ops/*/)
  file(GLOB files RELATIVE ${PROJECT_SOURCE_DIR} CONFIGURE_DEPENDS ${ARGN})
  list(TRANSFORM files REPLACE "^(ops/(.*)/.*)$" "${line}\n")
  list(JOIN files "" text)
  file(CONFIGURE OUTPUT ${operator_lists}/${name}.inc CONTENT "${text}")
endfunction()

list_operators(operator_folders [[SAMESUM_FOLDER(\2)]] op.cc)
list_operators(operator_headers [[#include "\1"]] kernels.h)
list_operators(operator_simd [[#include "\1"]] simd-inl.h)
list_operators(operator_cuda [[#include "\1"]] kernel.cuh)

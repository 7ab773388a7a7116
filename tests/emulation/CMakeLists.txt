# libcuda.so.1 and libnccl.so.2 for machines without a GPU. With build/emulation first in
# LD_LIBRARY_PATH, any of samesum's programs runs on them unchanged.

# Without the instruction, each fma would be a call.
file(STRINGS /proc/cpuinfo has_avx2 REGEX "^flags.* avx2 " LIMIT_COUNT 1)
if(has_avx2)
  set(vectors -mavx2 -mfma)
endif()

# What runs a grid, which the emulation's own tests use too.
add_library(emulated_grid OBJECT
  grid.cc tensor_core.cc
  ptx/arithmetic.cc ptx/matrices.cc ptx/syntax.cc ptx/transfers.cc ptx/translate.cc ptx/warp.cc)
target_include_directories(emulated_grid PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(emulated_grid PRIVATE -fcf-protection=none -O1)
set(level -O2)
if(SAMESUM_SANITIZE)
  set(level -O0)
endif()
set_source_files_properties(ptx/arithmetic.cc ptx/transfers.cc ptx/warp.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${vectors};-fno-math-errno;-fno-trapping-math;${level}")
set_source_files_properties(tensor_core.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "${vectors};-fno-trapping-math;-O3")

add_library(emulated_cuda SHARED driver.cc graphs.cc kernels.cc memory.cc)
set_target_properties(emulated_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_compile_options(emulated_cuda PRIVATE -fno-strict-aliasing -O1)
target_link_libraries(emulated_cuda PRIVATE emulated_grid)
target_include_directories(emulated_cuda PRIVATE ${operator_lists})
# Only the kernels know CUDA's words.
set_source_files_properties(kernels.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_OPTIONS "${vectors}")
set(libraries emulated_cuda)

if(NCCL_INCLUDE_DIR)
  add_library(emulated_nccl SHARED nccl.cc)
  set_target_properties(emulated_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)
  target_compile_options(emulated_nccl PRIVATE -O0)
  target_link_libraries(emulated_nccl PRIVATE emulated_cuda)
  list(APPEND libraries emulated_nccl)
endif()

foreach(library IN LISTS libraries)
  set_target_properties(${library} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulation)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${library} PRIVATE cuda_headers)
  add_dependencies(unit_tests ${library})
endforeach()

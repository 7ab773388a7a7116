samesum_part(kernels
  SOURCES
    device.cc digest.cc host_device.cc host_loops.cc isa.cc kept_rows.cc optimizer.cc random.cc
    reducer.cc selftest.cc tree.cc
    reference/device.cc reference/linear.cc reference/pool.cc reference/selection.cc
    reference/sums.cc
    simd/contraction.cc simd/device.cc simd/gated.cc simd/linear.cc simd/listed_rows.cc
    simd/matrix.cc simd/narrow.cc simd/reducers.cc simd/sparse.cc simd/tiled.cc simd/weights.cc
  PUBLIC samesum_base
  PRIVATE PkgConfig::hwy PkgConfig::xxhash)

if(CUDAToolkit_FOUND)
  target_sources(samesum_kernels PRIVATE
    cuda/context.cc cuda/device.cc cuda/driver.cc cuda/image.cc cuda/linear.cc cuda/queue.cc)
  target_link_libraries(samesum_kernels PRIVATE cuda_headers ${CMAKE_DL_LIBS})
  set_source_files_properties(cuda/image.cc PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_DEFINITIONS SAMESUM_CUDA_IMAGE="${SAMESUM_CUDA_IMAGE}"
    OBJECT_DEPENDS ${SAMESUM_CUDA_IMAGE})
  # It includes xxHash in another way than digest.cc does.
  set_source_files_properties(digest.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  target_sources(samesum_kernels PRIVATE no_gpu.cc)
endif()

# Highway compiles these files once for each instruction set. Only those with a fused multiply-add
# and a vector length known to the compiler are of use.
set_source_files_properties(simd/device.cc simd/reducers.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_DEFINITIONS
    "HWY_COMPILE_ALL_ATTAINABLE;HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_AVX3_DL|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
# Their loops are left to the compiler, which vectorises a comparison only if that cannot trap.
set_source_files_properties(host_loops.cc random.cc simd/reducers.cc PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;$<$<NOT:$<BOOL:$<TARGET_PROPERTY:SANITIZED>>>:-O3>")

if(SAMESUM_SANITIZE)
  target_compile_options(samesum_kernels PRIVATE -O1)
  set_target_properties(samesum_kernels PROPERTIES SANITIZED ON)
endif()

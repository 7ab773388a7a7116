samesum_part(kernels
  SOURCES
    digest.cc epilogue.cc host_device.cc host_loops.cc host_updater.cc isa.cc kept_rows.cc
    optimizer.cc product_trials.cc random.cc reducer.cc tree.cc trial.cc update_trials.cc updater.cc
    block16/choice.cc block16/trials.cc
    reference/block16.cc reference/device.cc reference/linear.cc reference/sums.cc
    simd/block16/extensions.cc simd/block16/factor.cc simd/block16/inner_loops.cc
    simd/block16/packing.cc simd/block16/product.cc simd/block16/routes.cc
    simd/contraction.cc simd/device.cc simd/gated.cc simd/large_product.cc simd/linear.cc
    simd/listed_rows.cc simd/matrix.cc simd/narrow.cc simd/reducers.cc simd/sparse.cc
    simd/streamed_weights.cc simd/tiled.cc simd/weights.cc
  PUBLIC samesum_base
  PRIVATE PkgConfig::hwy PkgConfig::xxhash)

if(CUDAToolkit_FOUND)
  target_sources(samesum_kernels PRIVATE
    cuda/block16.cc cuda/context.cc cuda/device.cc cuda/driver.cc cuda/layer_sums.cc
    cuda/contraction_plan.cc cuda/linear.cc cuda/packed_product.cc cuda/queue.cc)
  target_sources(samesum_kernels PRIVATE cuda/graphs.cc cuda/updater.cc cuda/work_list.cc)
  target_link_libraries(samesum_kernels PRIVATE cuda_headers ${CMAKE_DL_LIBS})
  if(SAMESUM_PYTHON) # The program, the library and the modules of a wheel share one copy.
    add_library(samesum_cuda_image SHARED cuda/image.cc)
    target_link_libraries(samesum_kernels PRIVATE samesum_cuda_image)
    install(TARGETS samesum_cuda_image)
  else()
    target_sources(samesum_kernels PRIVATE cuda/image.cc)
  endif()
  set_source_files_properties(cuda/image.cc PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_DEFINITIONS SAMESUM_CUDA_IMAGE="${SAMESUM_CUDA_IMAGE}"
    OBJECT_DEPENDS ${SAMESUM_CUDA_IMAGE})
  # It includes xxHash in another way than digest.cc does.
  set_source_files_properties(digest.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  target_sources(samesum_kernels PRIVATE no_gpu.cc)
endif()

samesum_for_each_instruction_set(simd/block16/inner_loops.cc simd/device.cc simd/reducers.cc)
# Their loops are left to the compiler, which vectorises a comparison only if that cannot trap.
set_source_files_properties(host_loops.cc random.cc simd/reducers.cc simd/streamed_weights.cc PROPERTIES
  COMPILE_OPTIONS "-fno-trapping-math;$<$<NOT:$<BOOL:$<TARGET_PROPERTY:SANITIZED>>>:-O3>")

if(SAMESUM_SANITIZE)
  target_compile_options(samesum_kernels PRIVATE -O1)
  set_target_properties(samesum_kernels PROPERTIES SANITIZED ON)
endif()

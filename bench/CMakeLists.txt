add_executable(traffic traffic.cc)
target_link_libraries(traffic PRIVATE samesum_collective)

add_executable(checks EXCLUDE_FROM_ALL checks.cc)
target_link_libraries(checks PRIVATE samesum_worker)

# The peer. `./dev bench` and `./dev lint` install it.
pkg_check_modules(mpi QUIET IMPORTED_TARGET ompi-c)
if(mpi_FOUND)
  add_executable(mpi_allreduce EXCLUDE_FROM_ALL mpi_allreduce.cc)
  target_compile_definitions(mpi_allreduce PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_allreduce PRIVATE PkgConfig::mpi)
endif()

# A timing program for each peer on a GPU, so that one which is missing costs only its own figures.
# Only `./dev bundle` builds them.
add_custom_target(gpu_bench)
function(samesum_gpu_bench name)
  add_executable(time_${name} EXCLUDE_FROM_ALL gpu/${name}.cc)
  target_include_directories(time_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(time_${name} PRIVATE samesum_kernels CUDA::cudart_static ${ARGN})
  add_dependencies(gpu_bench time_${name})
endfunction()
if(CUDAToolkit_FOUND)
  samesum_gpu_bench(reduction)
  if(TARGET CUDA::cublas)
    samesum_gpu_bench(matmul CUDA::cublas)
  endif()
  find_library(CUDNN cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(CUDNN)
    samesum_gpu_bench(convolution ${CUDNN})
  endif()
endif()

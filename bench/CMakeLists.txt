add_executable(traffic traffic.cc)
target_link_libraries(traffic PRIVATE samesum_collective)

# The peer. `./dev bench` and `./dev lint` install it.
pkg_check_modules(mpi QUIET IMPORTED_TARGET ompi-c)
if(mpi_FOUND)
  add_executable(mpi_allreduce EXCLUDE_FROM_ALL mpi_allreduce.cc)
  target_compile_definitions(mpi_allreduce PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_allreduce PRIVATE PkgConfig::mpi)
endif()

# The peers on a GPU. Only `./dev bundle` builds this.
if(CUDAToolkit_FOUND)
  find_library(CUDNN cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(CUDNN AND TARGET CUDA::cublas)
  add_executable(gpu_bench EXCLUDE_FROM_ALL gpu/convolution.cc gpu/main.cc gpu/matmul.cc gpu/reduction.cc)
  target_include_directories(gpu_bench PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(gpu_bench PRIVATE samesum_kernels CUDA::cudart_static CUDA::cublas ${CUDNN})
else()
  add_custom_target(gpu_bench COMMAND echo "gpu_bench needs cuBLAS and cuDNN")
endif()

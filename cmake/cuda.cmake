# Finds CUDA and NCCL, if they are there. Neither is linked: the build needs nvcc and their headers.

if(SAMESUM_CUDA AND NOT CMAKE_CROSSCOMPILING)
  find_package(CUDAToolkit 12.0 QUIET)
endif()
if(NOT CUDAToolkit_FOUND)
  message(STATUS "Building without CUDA")
  return()
endif()
find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ENV NCCL_ROOT PATH_SUFFIXES include)

add_library(cuda_headers INTERFACE)
target_include_directories(cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})
if(NCCL_INCLUDE_DIR)
  target_include_directories(cuda_headers SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
endif()

if(SAMESUM_CUDA_IMAGE)
  return()
endif()

# Machine code also runs on the later GPUs of its major version. For others, the driver compiles the PTX.
set(architectures 75 80 90)
if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100 120)
endif()
set(SAMESUM_CUDA_ARCHITECTURES "$ENV{CUDAARCHS}" CACHE STRING
    "Compute capabilities that get machine code; by default ${architectures}")
if(SAMESUM_CUDA_ARCHITECTURES)
  set(architectures ${SAMESUM_CUDA_ARCHITECTURES})
endif()
list(TRANSFORM architectures PREPEND sm_)
list(JOIN architectures , architectures)

# One PTX file is the source of all machine code, so a test that runs it has seen everything. The
# bits depend on the first four flags. base/portable.h says why there is no --expt-relaxed-constexpr.
set(stem ${PROJECT_BINARY_DIR}/cuda/kernels)
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
         -lineinfo -ccbin ${CMAKE_CXX_COMPILER})
set(nvcc_to_ptx ${nvcc} -std=c++20 -Werror all-warnings -arch=compute_75 -ptx
                -I ${PROJECT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/include -I ${operator_lists})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
# For the tests, which compile kernels of their own in the same way.
list(JOIN nvcc_to_ptx "\n" words)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda/command.txt CONTENT "${words}\n")
add_custom_command(OUTPUT ${stem}.ptx
  COMMAND ${nvcc_to_ptx} -MD -MF ${stem}.d ${PROJECT_SOURCE_DIR}/ops/kernels.cu -o ${stem}.ptx
  DEPFILE ${stem}.d
  VERBATIM)
# The log has each kernel's registers and spills.
add_custom_command(OUTPUT ${stem}.fatbin
  COMMAND sh -c [["$@" 2>"$0" || { cat "$0"; false; }]] ${stem}.log
          ${nvcc} -fatbin -Xfatbin=-compress-all -Xptxas=-v
          --generate-code=arch=compute_75,code=[compute_75,${architectures}]
          ${stem}.ptx -o ${stem}.fatbin
  DEPENDS ${stem}.ptx
  VERBATIM)
add_custom_target(cuda_image DEPENDS ${stem}.fatbin)
set(SAMESUM_CUDA_IMAGE ${stem}.fatbin)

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

# The bits depend on the first four flags. base/portable.h says why there is no
# --expt-relaxed-constexpr.
set(stem ${PROJECT_BINARY_DIR}/cuda/kernels)
set(nvcc ${CUDAToolkit_NVCC_EXECUTABLE} --fmad=false --ftz=false --prec-div=true --prec-sqrt=true
         -lineinfo -ccbin ${CMAKE_CXX_COMPILER})
set(nvcc_to_ptx ${nvcc} -std=c++20 -Werror all-warnings -ptx
                -I ${PROJECT_SOURCE_DIR} -I ${PROJECT_SOURCE_DIR}/include -I ${operator_lists})
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
# For the tests, which compile kernels of their own in the same way.
list(JOIN nvcc_to_ptx "\n" words)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/cuda/command.txt CONTENT "${words}\n-arch=compute_80\n")

function(samesum_ptx file architecture)
  add_custom_command(OUTPUT ${file}
    COMMAND ${nvcc_to_ptx} -arch=compute_${architecture} -MD -MF ${file}.d
            ${PROJECT_SOURCE_DIR}/ops/kernels.cu -o ${file}
    DEPFILE ${file}.d
    VERBATIM)
endfunction()

# One PTX file is the source of all machine code from 8.0 on, so a test that runs it has seen all of
# that. 7.5 lacks some of its instructions, and has its own.
samesum_ptx(${stem}.ptx 80)
set(images --image3=kind=ptx,sm=80,file=${stem}.ptx)
set(cubins)
set(logs)
foreach(architecture IN LISTS architectures)
  set(ptx ${stem}.ptx)
  set(own ${stem}_${architecture})
  if(architecture STREQUAL 75)
    set(ptx ${own}.ptx)
    samesum_ptx(${ptx} 75)
  endif()
  add_custom_command(OUTPUT ${own}.cubin
    COMMAND sh -c [["$@" 2>"$0" || { cat "$0"; false; }]] ${own}.log
            ${nvcc} -cubin -Xptxas=-v -arch=sm_${architecture} ${ptx} -o ${own}.cubin
    DEPENDS ${ptx}
    VERBATIM)
  list(APPEND images --image3=kind=elf,sm=${architecture},file=${own}.cubin)
  list(APPEND cubins ${own}.cubin)
  list(APPEND logs ${own}.log)
endforeach()

find_program(FATBINARY fatbinary HINTS ${CUDAToolkit_BIN_DIR} REQUIRED)
# The log has each kernel's registers and spills. The driver compiles the PTX with `cmdline`.
add_custom_command(OUTPUT ${stem}.fatbin
  COMMAND sh -c [[cat "$@" >"$0"]] ${stem}.log ${logs}
  COMMAND ${FATBINARY} --create=${stem}.fatbin -64 -compress-all
          "--cmdline= --fmad false --generate-line-info " ${images}
  DEPENDS ${stem}.ptx ${cubins}
  VERBATIM)
add_custom_target(cuda_image DEPENDS ${stem}.fatbin)
set(SAMESUM_CUDA_IMAGE ${stem}.fatbin)

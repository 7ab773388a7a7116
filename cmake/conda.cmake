# The toolchain file for conda-forge's compiler and libraries, in the folder that CMAKE_PREFIX_PATH
# names. Nothing of the system's may come in, since it may need a newer glibc.

set(toolchain $ENV{CMAKE_PREFIX_PATH} CACHE PATH "The toolchain")
file(GLOB cuda ${toolchain}/targets/*)
set(CUDAToolkit_ROOT ${cuda})
set(CUDAToolkit_NVCC_EXECUTABLE ${toolchain}/bin/nvcc CACHE FILEPATH "The link to it in there finds no headers")
list(APPEND CMAKE_PREFIX_PATH ${toolchain})
set(CMAKE_IGNORE_PREFIX_PATH /usr /usr/local)
foreach(kind EXE MODULE SHARED)
  set(CMAKE_${kind}_LINKER_FLAGS_INIT "-L${toolchain}/lib -Wl,-rpath,${toolchain}/lib -Wl,--as-needed")
endforeach()

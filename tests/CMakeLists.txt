find_package(GTest CONFIG REQUIRED)
pkg_check_modules(mpfr REQUIRED IMPORTED_TARGET mpfr)

# To find the thread-local storage of a library that dlopen loaded, AddressSanitizer guesses at
# glibc's layout from an address. Now and then it guesses wrong, and the leak check crashes.
set(sanitizer_settings ASAN_OPTIONS=string_append::intercept_tls_get_addr=0)

# samesum_test(NAME SOURCES PATTERN... LINK ... [LABELS ...])
#
# One program for each part. The label `concurrent` marks those that ThreadSanitizer runs.
function(samesum_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK;LABELS")
  file(GLOB sources CONFIGURE_DEPENDS ${arg_SOURCES})
  add_executable(${name} ${sources})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  # Optimising the tests' own code costs more time than it saves.
  target_compile_options(${name} PRIVATE -O0)
  # The compiler's own macro does not last: see proto/CMakeLists.txt.
  if(SAMESUM_SANITIZE MATCHES thread)
    target_compile_definitions(${name} PRIVATE SAMESUM_THREAD_SANITIZER)
  endif()
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  # A sanitizer's dlopen ignores the program's run path.
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS "${arg_LABELS}"
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT_MODIFICATION ${sanitizer_settings})
  add_dependencies(unit_tests ${name})
  if(concurrent IN_LIST arg_LABELS)
    add_dependencies(concurrent_tests ${name})
  endif()
endfunction()
add_custom_target(unit_tests)
add_custom_target(concurrent_tests)

# samesum_test_on_gpus(NAME FILTER WAY...)
#
# Runs those tests of a program on emulated GPUs. The way `ptx` runs what nvcc made. The others run
# the same source as g++ compiles it, and name the order in which its threads take turns.
function(samesum_test_on_gpus name filter)
  if(NOT CUDAToolkit_FOUND)
    return()
  endif()
  foreach(way IN LISTS ARGN)
    set(setting SAMESUM_EMULATED_ORDER=${way})
    if(way STREQUAL "ptx")
      get_filename_component(folder ${SAMESUM_CUDA_IMAGE} DIRECTORY)
      set(setting SAMESUM_EMULATED_PTX=${folder}/kernels.ptx)
    endif()
    add_test(NAME ${name}_gpu_${way} COMMAND ${name} --gtest_brief=1 --gtest_filter=${filter})
    set_tests_properties(${name}_gpu_${way} PROPERTIES TIMEOUT 900 LABELS gpu
      ENVIRONMENT "SAMESUM_TEST_GPU=1;SAMESUM_EMULATED_GPUS=64;${setting}"
      ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/emulation)
    set_property(TEST ${name}_gpu_${way} APPEND PROPERTY ENVIRONMENT_MODIFICATION ${sanitizer_settings})
  endforeach()
endfunction()

if(CUDAToolkit_FOUND)
  add_subdirectory(emulation)
endif()
# Without the toolkit the GPU tests are not built. This shows as skipped, and fails in CI.
if(SAMESUM_CUDA AND NOT CMAKE_CROSSCOMPILING AND NOT TARGET emulated_nccl)
  add_test(NAME gpu_tests COMMAND sh -c [[echo "they need nvcc and nccl.h"; test -z "$CI" && exit 77]])
  set_tests_properties(gpu_tests PROPERTIES SKIP_RETURN_CODE 77)
endif()

samesum_test(kernels_test
  SOURCES kernels/*_test.cc
  LINK samesum_eager PkgConfig::mpfr)
# Between them, the plain build and the sanitized one take all three orders.
if(SAMESUM_SANITIZE)
  samesum_test_on_gpus(kernels_test */cuda ascending descending)
else()
  samesum_test_on_gpus(kernels_test */cuda shuffled ptx)
endif()

if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64 AND NOT SAMESUM_SANITIZE)
  add_library(emulated_amx MODULE emulation/amx.cc)
  set_target_properties(emulated_amx PROPERTIES
    OUTPUT_NAME amx LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/emulation)
  target_compile_options(emulated_amx PRIVATE -O3 -mavx2 -mfma -fno-trapping-math)
  target_link_libraries(emulated_amx PRIVATE ${CMAKE_DL_LIBS})
  add_dependencies(unit_tests emulated_amx)
  add_test(NAME kernels_test_amx COMMAND kernels_test --gtest_brief=1 --gtest_filter=*Block16*)
  set_tests_properties(kernels_test_amx PROPERTIES TIMEOUT 900
    ENVIRONMENT LD_PRELOAD=$<TARGET_FILE:emulated_amx>)
endif()

add_executable(check_elementary kernels/check_elementary.cc)
target_include_directories(check_elementary PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(check_elementary PRIVATE samesum_ops PkgConfig::mpfr)
target_compile_options(check_elementary PRIVATE -fopenmp-simd)

if(SAMESUM_KERNELS_ONLY)
  return()
endif()

set(known_answers SAMESUM_KNOWN_ANSWERS="${CMAKE_CURRENT_SOURCE_DIR}/known-answers")
if(SAMESUM_ARITHMETIC_ONLY)
  samesum_test(replica_test SOURCES model/replica_test.cc LINK samesum_model)
  target_compile_definitions(replica_test PRIVATE ${known_answers})
  return()
endif()

samesum_test(collective_test
  SOURCES collective/*_test.cc
  LINK samesum_collective PkgConfig::mpfr
  LABELS concurrent)

# The emulation is slow, so these run on it only where AddressSanitizer watches too.
if(NCCL_INCLUDE_DIR AND SAMESUM_SANITIZE)
  samesum_test_on_gpus(collective_test ReducerTest.*:*Results*:*Failures*:*Queued*-*SixtyFour* shuffled)
elseif(NOT SAMESUM_SANITIZE)
  samesum_test_on_gpus(collective_test ReducerTest.* ptx)
  if(NCCL_INCLUDE_DIR)
    samesum_test_on_gpus(collective_test *Queued* shuffled)
  endif()
endif()

samesum_test(formats_test
  SOURCES formats/*_test.cc
  LINK samesum_formats ZLIB::ZLIB)

samesum_test(model_test
  SOURCES model/*_test.cc
  LINK samesum_collective samesum_model
  LABELS concurrent)
target_compile_definitions(model_test PRIVATE ${known_answers})

if(SAMESUM_SANITIZE)
  samesum_test_on_gpus(model_test */cuda shuffled)
else()
  samesum_test_on_gpus(model_test */cuda ptx)
endif()

if(TARGET emulated_nccl)
  samesum_test(emulation_test
    SOURCES emulation/*_test.cc
    LINK samesum_collective samesum_worker emulated_cuda emulated_grid emulated_nccl cuda_headers)
  target_compile_definitions(emulation_test PRIVATE SAMESUM_EXAMPLES="${PROJECT_SOURCE_DIR}/examples")
  set_tests_properties(emulation_test PROPERTIES
    ENVIRONMENT "SAMESUM_EMULATED_GPUS=3;GTEST_FILTER=-PtxCostsTest.*")
  if(NOT SAMESUM_SANITIZE)
    samesum_test_on_gpus(emulation_test PtxCostsTest.*:*TheExampleCnn* ptx)
    set_property(TEST emulation_test_gpu_ptx APPEND PROPERTY ENVIRONMENT SAMESUM_EMULATED_SIZE=132)
  endif()
endif()

samesum_test(service_test
  SOURCES service/*_test.cc
  LINK samesum_client samesum_server samesum_worker
  LABELS concurrent)
# The system's gRPC is not instrumented, so ThreadSanitizer cannot see its locks.
set_tests_properties(service_test
  PROPERTIES ENVIRONMENT TSAN_OPTIONS=ignore_noninstrumented_modules=1)

add_executable(faulty_worker service/faulty_worker.cc)
target_include_directories(faulty_worker PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(faulty_worker PRIVATE samesum_worker)
target_compile_options(faulty_worker PRIVATE -O0)

# The real test builds these against an installed copy. Here they are only seen by the linter.
add_library(samesum::samesum ALIAS samesum_library)
add_library(samesum::cpp ALIAS samesum_collective)
add_subdirectory(outside EXCLUDE_FROM_ALL)

add_executable(fuzz_parsers EXCLUDE_FROM_ALL fuzz/parsers.cc)
target_link_libraries(fuzz_parsers PRIVATE samesum_model -fsanitize=fuzzer)

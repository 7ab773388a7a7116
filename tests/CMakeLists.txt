find_package(GTest CONFIG REQUIRED)
pkg_check_modules(mpfr REQUIRED IMPORTED_TARGET mpfr)

# samesum_test(NAME SOURCES ... LINK ... [LABELS ...])
#
# One program for each part. The label `concurrent` marks those that ThreadSanitizer runs.
function(samesum_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK;LABELS")
  add_executable(${name} ${arg_SOURCES})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(${name} PRIVATE ${arg_LINK} GTest::gmock GTest::gtest_main)
  # Optimising the tests' own code costs more time than it saves.
  target_compile_options(${name} PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name} --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS "${arg_LABELS}")
  if(concurrent IN_LIST arg_LABELS)
    add_dependencies(concurrent_tests ${name})
  endif()
endfunction()
add_custom_target(concurrent_tests)

samesum_test(kernels_test
  SOURCES
    kernels/cases_test.cc kernels/elementary_test.cc kernels/layers_test.cc kernels/linear_test.cc
    kernels/random_test.cc kernels/tree_test.cc
  LINK samesum_kernels PkgConfig::mpfr)

add_executable(check_elementary kernels/check_elementary.cc)
target_include_directories(check_elementary PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(check_elementary PRIVATE samesum_kernels PkgConfig::mpfr)

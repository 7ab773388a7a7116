# samesum_part(NAME [SOURCES ...] [PUBLIC ...] [PRIVATE ...])
#
# Makes the current folder the library samesum_NAME. Its include path holds that folder alone, so
# "other/header.h" compiles only where the link line names the other part. Without SOURCES, it has
# every .cc file in the folder and below.
function(samesum_part name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  get_filename_component(folder ${CMAKE_CURRENT_SOURCE_DIR} NAME)
  set(include_dir ${PROJECT_BINARY_DIR}/include/${folder})
  file(MAKE_DIRECTORY ${include_dir})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${include_dir}/${folder} SYMBOLIC)

  if(NOT arg_SOURCES)
    file(GLOB_RECURSE arg_SOURCES CONFIGURE_DEPENDS *.cc)
    list(FILTER arg_SOURCES EXCLUDE REGEX "/main[.]cc$")
  endif()
  add_library(samesum_${name} STATIC ${arg_SOURCES})
  target_include_directories(samesum_${name} PUBLIC ${include_dir})
  # A sanitized build of the parts that do no arithmetic takes longer than its tests.
  if(SAMESUM_SANITIZE AND name MATCHES "^(client|formats|proto|rpc|server|worker)$")
    target_compile_options(samesum_${name} PRIVATE -O0)
  elseif(SAMESUM_ARITHMETIC_ONLY AND NOT name MATCHES "^(kernels|model|ops)$")
    target_compile_options(samesum_${name} PRIVATE -O0)
  elseif(name MATCHES "^(cli|client|rpc|server)$" AND NOT SAMESUM_SANITIZE)
    # These spend their time in the other parts, in libraries and in the kernel.
    target_compile_options(samesum_${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  endif()
  target_link_libraries(samesum_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Highway compiles these files once for each instruction set. Only those with a fused multiply-add
# and a vector length known to the compiler are of use.
function(samesum_for_each_instruction_set)
  set_source_files_properties(${ARGN} PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_DEFINITIONS
      "HWY_COMPILE_ALL_ATTAINABLE;HWY_DISABLED_TARGETS=(~(HWY_AVX2|HWY_AVX3|HWY_NEON|HWY_EMU128|HWY_SCALAR))")
endfunction()

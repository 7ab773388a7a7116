# The Python package's native part and its messages. pyproject.toml drives this.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native NB_SUPPRESS_WARNINGS NB_DOMAIN samesum native.cc operators.cc)
set_target_properties(_native PROPERTIES UNITY_BUILD OFF)
target_link_libraries(_native PRIVATE samesum_collective samesum_eager)
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN)
install(TARGETS _native LIBRARY DESTINATION samesum)
if(TARGET samesum_ucx)
  install(TARGETS samesum_ucx LIBRARY DESTINATION samesum)
endif()

# What the system's protoc writes works with every later protobuf, so the package pins none.
find_program(PROTOC protoc REQUIRED)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name checks coordinator job step tensor)
  set(source ${PROJECT_SOURCE_DIR}/proto/samesum/v1/${name}.proto)
  set(outputs ${generated}/samesum/v1/${name}_pb2.py ${generated}/samesum/v1/${name}_pb2.pyi)
  add_custom_command(OUTPUT ${outputs} DEPENDS ${source}
    COMMAND ${PROTOC} -I ${PROJECT_SOURCE_DIR}/proto --python_out=${generated} --pyi_out=${generated} ${source})
  list(APPEND messages ${outputs})
endforeach()
add_custom_target(python_messages ALL DEPENDS ${messages})
install(FILES ${messages} DESTINATION samesum/v1)

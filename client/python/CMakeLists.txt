# The Python package's native part and its messages. pyproject.toml drives this, with the package as
# the prefix.

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN samesum native.cc operators.cc)
set_target_properties(_native PROPERTIES UNITY_BUILD OFF INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
target_link_libraries(_native PRIVATE samesum_collective samesum_eager)
target_link_options(_native PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
install(TARGETS _native LIBRARY DESTINATION .)
if(SAMESUM_PYTHON_ONLY)
  return()
endif()

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(name checks coordinator job step tensor)
  set(source ${PROJECT_SOURCE_DIR}/proto/samesum/v1/${name}.proto)
  set(stem ${generated}/samesum/v1/${name}_pb2)
  # A recent protoc adds a check for as recent a runtime. These files use nothing that needs one.
  add_custom_command(OUTPUT ${stem}.py ${stem}.pyi DEPENDS ${source}
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR}/proto --python_out=${generated} --pyi_out=${generated} ${source}
    COMMAND sed -i -e "/import runtime_version/d" -e "/^_runtime_version.Validate/,/^)/d" ${stem}.py
    VERBATIM)
  list(APPEND messages ${stem}.py ${stem}.pyi)
endforeach()
add_custom_target(python_messages ALL DEPENDS ${messages})
install(FILES ${messages} DESTINATION v1)

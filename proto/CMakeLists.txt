set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

set(names samesum/v1/job samesum/v1/tensor samesum/v1/step samesum/v1/checks
  samesum/v1/intent samesum/v1/coordinator tensorboard/event)
if(NOT SAMESUM_ARITHMETIC_ONLY)
  list(APPEND names samesum/v1/workers grpc/health/v1/health)
endif()
foreach(name IN LISTS names)
  set(stem ${generated}/${name})
  set(outputs ${stem}.pb.cc ${stem}.pb.h)
  set(plugin "")
  list(APPEND message_sources ${stem}.pb.cc)
  if(name MATCHES "coordinator|workers" AND NOT SAMESUM_ARITHMETIC_ONLY)
    list(APPEND outputs ${stem}.grpc.pb.cc ${stem}.grpc.pb.h)
    list(APPEND service_sources ${stem}.grpc.pb.cc)
    set(plugin --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN})
  endif()
  add_custom_command(OUTPUT ${outputs}
    COMMAND protobuf::protoc -I ${CMAKE_CURRENT_SOURCE_DIR} --cpp_out=${generated} ${plugin}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto
    DEPENDS ${name}.proto)
  list(APPEND all_outputs ${outputs})
endforeach()
set_source_files_properties(${all_outputs} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_custom_target(samesum_generated DEPENDS ${all_outputs})

# Replaces a list of generated sources with one file that includes them, so that the libraries'
# headers are read once. Two static names, which protoc 3 gives to every file, must be made to differ.
function(compile_as_one sources)
  if(NOT ${sources} OR NOT CMAKE_UNITY_BUILD OR Protobuf_VERSION VERSION_GREATER_EQUAL 4)
    return()
  endif()
  set(text "#include <google/protobuf/generated_message_reflection.h>\n")
  foreach(source IN LISTS ${sources})
    get_filename_component(name ${source} NAME_WE)
    foreach(static schemas file_default_instances)
      string(APPEND text "#undef ${static}\n#define ${static} ${name}_${static}\n")
    endforeach()
    file(RELATIVE_PATH source ${generated} ${source})
    string(APPEND text "#include \"${source}\"\n")
  endforeach()
  set(whole ${generated}/${sources}.pb.cc)
  file(CONFIGURE OUTPUT ${whole} CONTENT "${text}")
  set_source_files_properties(${whole} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  set(${sources} ${whole} PARENT_SCOPE)
endfunction()
compile_as_one(message_sources)
compile_as_one(service_sources)

# The messages alone, for the parts that make no calls.
samesum_part(proto SOURCES ${message_sources} PUBLIC protobuf::libprotobuf samesum_base)
target_include_directories(samesum_proto SYSTEM PUBLIC ${generated})
add_dependencies(samesum_proto samesum_generated)
if(SAMESUM_SANITIZE MATCHES thread)
  # Under this macro protobuf's headers give maps another layout than its library has.
  target_compile_options(samesum_proto PUBLIC -U__SANITIZE_THREAD__)
endif()

if(service_sources)
  samesum_part(rpc SOURCES ${service_sources} rpc.cc PUBLIC samesum_proto gRPC::grpc++ PRIVATE OpenSSL::SSL)
endif()

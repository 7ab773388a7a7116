samesum_part(cli
  PUBLIC samesum_client samesum_server samesum_worker
  PRIVATE nlohmann_json::nlohmann_json OpenSSL::Crypto)

add_executable(samesum main.cc)
target_link_libraries(samesum PRIVATE samesum_cli CLI11::CLI11)
# Parsing flags needs no speed, and CLI11 is slow to optimise.
target_compile_options(samesum PRIVATE -O0)
set_target_properties(samesum PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

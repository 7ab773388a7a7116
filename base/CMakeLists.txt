samesum_part(base
  PUBLIC absl::status absl::statusor absl::str_format absl::strings Threads::Threads)
target_compile_definitions(samesum_base PUBLIC SAMESUM_VERSION="${PROJECT_VERSION}")
target_include_directories(samesum_base PUBLIC ${PROJECT_SOURCE_DIR}/include)

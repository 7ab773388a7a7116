samesum_part(formats
  PUBLIC samesum_proto
  PRIVATE OpenSSL::Crypto PkgConfig::zip ZLIB::ZLIB nlohmann_json::nlohmann_json)

# Every step converts its rows to float32 here, in loops that only -O3 vectorises.
set_source_files_properties(tensor.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

# For the blocks of a mapped file.
target_link_libraries(samesum_formats PRIVATE PkgConfig::xxhash)

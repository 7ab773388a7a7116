samesum_part(formats
  SOURCES
    array_file.cc checkpoint.cc chunks.cc cifar.cc comparison.cc csv.cc csv_records.cc file.cc gzip.cc idx.cc
    job_file.cc json.cc ledger.cc line_reader.cc npy.cc npz.cc proto_json.cc
    run_files.cc run_folder.cc run_recovery.cc safetensors.cc sha256.cc spool.cc tensor.cc
    truncation_guard.cc user_file.cc
  PUBLIC samesum_proto
  PRIVATE OpenSSL::Crypto PkgConfig::zip ZLIB::ZLIB nlohmann_json::nlohmann_json)

# Every step converts its rows to float32 here, in loops that only -O3 vectorises.
set_source_files_properties(tensor.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

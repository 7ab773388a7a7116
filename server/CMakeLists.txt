# The dashboard's files become part of the program, so that it needs no other server.
set(page index.html icon.svg style.css app.js charts.js compare.js dom.js grid.js plot.js tables.js tree.js verdicts.js)
list(TRANSFORM page PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/monitoring/page/)
foreach(path IN LISTS page)
  get_filename_component(name ${path} NAME)
  string(MAKE_C_IDENTIFIER page_${name} symbol)
  string(APPEND embedded
    "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${path}\"\n.byte 0\n.popsection)\");\n"
    "extern \"C\" [[gnu::visibility(\"hidden\")]] const char ${symbol}[];\n")
  string(APPEND table "      {\"${name}\", ${symbol}},\n")
endforeach()
configure_file(monitoring/page_files.cc.in page_files.cc @ONLY)
set_source_files_properties(${CMAKE_CURRENT_BINARY_DIR}/page_files.cc PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON OBJECT_DEPENDS "${page}")

samesum_part(server
  PUBLIC samesum_formats
  PRIVATE
    samesum_model samesum_rpc PkgConfig::prometheus nlohmann_json::nlohmann_json PkgConfig::http
    PkgConfig::gnutls ${GRPC_REFLECTION})
target_sources(samesum_server PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page_files.cc)

# samesum::samesum is the library and its C header. samesum::cpp adds what the C++ headers need.

include(${CMAKE_CURRENT_LIST_DIR}/samesum-targets.cmake)

get_property(samesum_languages GLOBAL PROPERTY ENABLED_LANGUAGES)
if(CXX IN_LIST samesum_languages AND NOT TARGET samesum::cpp)
  find_package(absl CONFIG QUIET)
  if(absl_FOUND)
    add_library(samesum::cpp INTERFACE IMPORTED)
    target_link_libraries(samesum::cpp INTERFACE samesum::samesum absl::status absl::statusor)
    target_compile_features(samesum::cpp INTERFACE cxx_std_20)
  endif()
endif()
unset(samesum_languages)

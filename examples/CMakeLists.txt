add_executable(eight_values eight_values.c)
target_link_libraries(eight_values PRIVATE samesum_library)

install(DIRECTORY ./ DESTINATION ${CMAKE_INSTALL_DATADIR}/samesum/examples
        PATTERN CMakeLists.txt EXCLUDE PATTERN runs EXCLUDE)

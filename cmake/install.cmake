# What `cmake --install` puts in place: the program, libsamesum, the files that find it, and those
# that deploy it.

include(CMakePackageConfigHelpers)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_target_properties(samesum PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
set_target_properties(samesum_library PROPERTIES INSTALL_RPATH $ORIGIN)

if(SAMESUM_PYTHON) # A wheel can hold no links.
  set_property(TARGET samesum_library PROPERTY VERSION)
  set_property(TARGET samesum_library PROPERTY SOVERSION)
endif()

install(TARGETS samesum)
install(TARGETS samesum_library EXPORT samesum-targets)
if(TARGET samesum_ucx)
  install(TARGETS samesum_ucx LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()
install(DIRECTORY include/samesum TYPE INCLUDE)
install(DIRECTORY proto/samesum DESTINATION ${CMAKE_INSTALL_DATADIR}/samesum/proto)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/samesum)
install(EXPORT samesum-targets NAMESPACE samesum:: DESTINATION ${package_dir})
write_basic_package_version_file(samesum-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/samesum-config.cmake ${PROJECT_BINARY_DIR}/samesum-config-version.cmake
        DESTINATION ${package_dir})

# Relative to the file itself, so that the prefix may be chosen at install time.
file(RELATIVE_PATH pc_to_include ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/samesum.pc.in samesum.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/samesum.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

install(PROGRAMS deploy/samesum-secrets TYPE BIN)
# By pattern, so that no key or token that lies there is taken along.
install(DIRECTORY deploy/grafana deploy/kubernetes deploy/prometheus deploy/slurm
        DESTINATION ${CMAKE_INSTALL_DATADIR}/samesum/deploy
        FILES_MATCHING REGEX "[.](json|sbatch|ya?ml)$" PATTERN secrets EXCLUDE)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/samesum
        PATTERN CMakeLists.txt EXCLUDE PATTERN runs EXCLUDE PATTERN __pycache__ EXCLUDE)
if(SAMESUM_PYTHON)
  return()
endif()

install(FILES deploy/systemd/samesum-coordinator.service deploy/systemd/samesum-worker.service
        DESTINATION lib/systemd/system)
install(FILES deploy/systemd/sysusers.conf DESTINATION lib/sysusers.d RENAME samesum.conf)
install(FILES README.md TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)
install(DIRECTORY docs TYPE DOC)

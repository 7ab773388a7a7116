# The Debian package: what `cmake --install` puts in place, under /usr.

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_DIRECTORY ${PROJECT_BINARY_DIR}/package)
# Whoever makes the package maintains it. `./dev package` passes their address.
set(CPACK_PACKAGE_CONTACT "" CACHE STRING "The package's Maintainer field")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "training and reductions with the same bits on any worker count")
set(CPACK_STRIP_FILES ON)
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_VERBATIM_VARIABLES ON)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION [[
A coordinator and its workers add in one fixed tree, so a model's weights do
not depend on the run, the number of workers, the processor or the GPU.

This package has the program, libsamesum with its headers, systemd units, the
examples and the manual.]])

# dpkg-shlibdeps adds the libraries. NVIDIA's are loaded only if they are there.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "openssl (>= 3)") # For samesum-secrets.
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS dataset-fashion-mnist) # For the examples.
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libnccl2, prometheus")

set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA postinst prerm postrm triggers)
list(TRANSFORM CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA PREPEND ${PROJECT_SOURCE_DIR}/deploy/debian/)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)

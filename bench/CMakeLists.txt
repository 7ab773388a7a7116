add_executable(traffic traffic.cc)
target_link_libraries(traffic PRIVATE samesum_collective)

# The peer. `./dev bench` and `./dev lint` install it.
pkg_check_modules(mpi QUIET IMPORTED_TARGET ompi-c)
if(mpi_FOUND)
  add_executable(mpi_allreduce EXCLUDE_FROM_ALL mpi_allreduce.cc)
  target_compile_definitions(mpi_allreduce PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(mpi_allreduce PRIVATE PkgConfig::mpi)
endif()

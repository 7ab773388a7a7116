samesum_part(collective
  SOURCES
    arguments.cc c_api.cc c_requests.cc call.cc call_queue.cc communicator.cc engine.cc environment.cc
    hierarchy.cc launch.cc loans.cc mesh.cc messenger.cc rendezvous.cc ring_writer.cc rings.cc
    schedule.cc secret.cc segments.cc shared_buffers.cc shares.cc stores.cc transfers.cc waiter.cc
    gpu/gate.cc gpu/gpu_rank.cc gpu/nccl_engine.cc gpu/pattern.cc gpu/staging.cc gpu/watchdog.cc
    network/choice.cc network/network.cc network/routes.cc network/tcp.cc network/tcp_join.cc
  PUBLIC samesum_kernels
  PRIVATE OpenSSL::Crypto ${CMAKE_DL_LIBS})

if(CUDAToolkit_FOUND AND NCCL_INCLUDE_DIR)
  target_sources(samesum_collective PRIVATE gpu/nccl.cc)
  target_link_libraries(samesum_collective PRIVATE cuda_headers)
else()
  target_sources(samesum_collective PRIVATE gpu/no_nccl.cc)
endif()

# libsamesum: the same code, exporting only what include/samesum declares.
add_library(samesum_library SHARED $<TARGET_OBJECTS:samesum_collective>)
target_link_libraries(samesum_library PRIVATE samesum_kernels OpenSSL::Crypto ${CMAKE_DL_LIBS})
target_include_directories(samesum_library
  INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_link_options(samesum_library PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--as-needed)
set_target_properties(samesum_library PROPERTIES
  OUTPUT_NAME samesum EXPORT_NAME samesum VERSION ${PROJECT_VERSION} SOVERSION 0)

if(ucx_FOUND)
  add_library(samesum_ucx MODULE network/ucx.cc)
  target_include_directories(samesum_ucx
    PRIVATE $<TARGET_PROPERTY:samesum_collective,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(samesum_ucx PRIVATE samesum_base PkgConfig::ucx)
  add_dependencies(samesum_collective samesum_ucx)
endif()

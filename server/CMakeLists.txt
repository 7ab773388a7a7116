samesum_part(server
  SOURCES
    board.cc client_service.cc crew.cc dispatcher.cc job.cc job_setup.cc metrics.cc
    reductions.cc server.cc values.cc worker_service.cc
  PUBLIC samesum_formats
  PRIVATE samesum_model samesum_rpc PkgConfig::prometheus ${GRPC_REFLECTION})

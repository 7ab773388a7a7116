samesum_part(worker
  SOURCES data_files.cc executor.cc worker.cc
  PUBLIC samesum_model
  PRIVATE samesum_rpc)

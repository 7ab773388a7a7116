samesum_part(worker
  SOURCES data_files.cc executor.cc handover.cc reduction.cc verification.cc worker.cc
  PUBLIC samesum_collective samesum_model
  PRIVATE samesum_rpc)

samesum_part(worker
  SOURCES crewmates.cc data_files.cc executor.cc reduction.cc worker.cc
  PUBLIC samesum_collective samesum_model
  PRIVATE samesum_rpc)

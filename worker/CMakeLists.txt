samesum_part(worker
  PUBLIC samesum_collective samesum_model
  PRIVATE samesum_rpc)

samesum_part(model
  PUBLIC samesum_formats samesum_ops)

samesum_part(model
  SOURCES
    examples.cc graph.cc initial_state.cc layer.cc layer_shapes.cc optimizer.cc parameters.cc
    partial_sums.cc pass.cc replica.cc
  PUBLIC samesum_formats samesum_kernels)

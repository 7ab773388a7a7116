samesum_part(model
  SOURCES
    agreement.cc claims.cc courier.cc data_files.cc deal.cc evidence.cc examples.cc feed.cc fusion.cc
    gradients.cc grain_digests.cc graph.cc initial_state.cc layer.cc layer_shapes.cc layout.cc
    non_finite.cc optimizer.cc parameters.cc partial_sums.cc pass.cc replica.cc saved_state.cc
    synthetic.cc
    check/gradient_check.cc check/wide_model.cc
  PUBLIC samesum_formats samesum_kernels)

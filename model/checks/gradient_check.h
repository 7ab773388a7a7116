// Holds the backward pass to central differences of a forward pass in binary64.

#ifndef SAMESUM_MODEL_CHECKS_GRADIENT_CHECK_H_
#define SAMESUM_MODEL_CHECKS_GRADIENT_CHECK_H_

#include "base/team.h"
#include "model/data/examples.h"

namespace samesum {

struct TensorCheck {
  std::string name;  // A parameter's, or "input".
  int64_t size = 0;
  int64_t probes = 0;
  double largest = 0;  // The largest gradient that was probed, by magnitude.
  // The probe that came closest to failing, or failed worst.
  int64_t element = 0;
  double gradient = 0;
  double difference = 0;
  double share_of_tolerance = 0;

  bool passed() const { return share_of_tolerance <= 1; }
};

struct GradientCheck {
  double loss = 0;
  double wide_loss = 0;
  std::vector<TensorCheck> tensors;
};

struct CheckOptions {
  int64_t probes = 16;  // In each tensor. Half go to its largest gradients, and half are random.
};

// Takes all of `examples` as the batch of step 1. `device` has its memory on the host.
absl::StatusOr<GradientCheck> CheckGradients(Graph graph, const Device& device,
                                             const Tensors& weights, const Examples& examples,
                                             Team& team, const CheckOptions& options);

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_GRADIENT_CHECK_H_

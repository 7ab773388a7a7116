// Forward passes alone, in the memory of a replica's training passes.

#ifndef SAMESUM_MODEL_TRAIN_INFERENCE_H_
#define SAMESUM_MODEL_TRAIN_INFERENCE_H_

#include "model/train/gradients.h"
#include "samesum/v1/step.pb.h"

namespace samesum {

// The last layer's outputs, for inputs that passed CheckInputs.
absl::StatusOr<Tensor> Predict(const Program& program, Gradients& gradients, const Tensor& inputs);

// All but the step.
absl::StatusOr<v1::Evaluation> Evaluate(const Program& program, Gradients& gradients,
                                        const Examples& examples);

}  // namespace samesum

#endif  // SAMESUM_MODEL_TRAIN_INFERENCE_H_

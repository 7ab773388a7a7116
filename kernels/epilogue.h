#ifndef SAMESUM_KERNELS_EPILOGUE_H_
#define SAMESUM_KERNELS_EPILOGUE_H_

#include "kernels/activations.h"

namespace samesum {

struct View;

// What becomes of each sum of a product before it is written. The bits are those of the separate
// operators. Each pointer may be null, and the last two are to arrays like the result.
struct Epilogue {
  // Its two halves, on sums in host memory.
  void AddBiasOnHost(const View& sums) const;
  void ActivateOnHost(const View& sums) const;

  const float* bias = nullptr;  // Is added first.
  Activation activation;
  // Without this, the result is the activation's value. With it, the sum is the gradient of that
  // value, and the result is the gradient of the activation's input. This is what its formula
  // saved.
  const float* saved = nullptr;
  float* before = nullptr;  // Gets the input of an activation whose value is the result.
};

}  // namespace samesum

#endif  // SAMESUM_KERNELS_EPILOGUE_H_

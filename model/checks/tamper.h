// The seam through which tests make a worker compute wrongly. No command sets it.

#ifndef SAMESUM_MODEL_CHECKS_TAMPER_H_
#define SAMESUM_MODEL_CHECKS_TAMPER_H_

#include <cstdint>
#include <functional>

namespace samesum {

struct Exposed {
  enum Site : uint8_t {
    kWeights,  // Before each run of a step,
    kState,    // and the optimizer's state likewise.
    kPowers,   // Adam's beta powers too: on the host, and each as two halves.
    kGrain,    // What a pass has just added to one layer's gradient.
    kAudit,    // The same, when it is computed again.
    kProduct,  // A layer's gradient over several grains, before an audit repeats it.
    kPartial,  // A layer's gradient, in a sum of passes or of threads that has just been added up.
    kSum,      // The gradients of all grains, before the update.
    kSaved,    // The first weight of a checkpoint, once it has been checked.
    // In a sharded job, where those of the state and the sum are the process's own values:
    kGathered,  // The first weights of a unit that has just arrived.
    kUpdate,    // On the host: the digest of the first new weights, before the update is repeated.
  };

  Site site;
  int64_t step;
  float* values;  // On the device: the start of the first parameter, or for a pass, of the layer's.
  int node = 0;
  int64_t grain = 0;  // The first of the pass.
};

using Tamper = std::function<void(const Exposed&)>;

}  // namespace samesum

#endif  // SAMESUM_MODEL_CHECKS_TAMPER_H_

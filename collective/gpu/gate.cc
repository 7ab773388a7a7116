#include "collective/gpu/gate.h"

#include <map>
#include <mutex>

#include "base/status.h"

namespace samesum::collective {

absl::Status Gate::PutOn(Gpu& gpu, GpuStream stream) const {
  struct Chain {
    std::mutex mutex;
    std::map<Gpu*, GpuEvent> behind_latest;  // An event can be recorded only on its own GPU.
    Gpu* latest = nullptr;
  };
  // Never destroyed: at exit, the driver may already be gone.
  static Chain& chain = *new Chain;
  const std::lock_guard lock(chain.mutex);
  GpuEvent& behind = chain.behind_latest[&gpu];
  if (!behind) {
    ASSIGN_OR_RETURN(behind, gpu.NewEvent(Gpu::Timing::kNone));
  }
  if (chain.latest != nullptr && chain.latest->health().ok())
    RETURN_IF_ERROR(gpu.Follow(stream, chain.behind_latest[chain.latest]));
  RETURN_IF_ERROR(gpu.RunOnHost(stream, [arrival = arrival_, opened = opened_] {
    arrival->set_value();
    opened.wait();
  }));
  chain.latest = &gpu;
  return gpu.Record(stream, behind);
}

}  // namespace samesum::collective

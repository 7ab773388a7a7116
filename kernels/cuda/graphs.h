// Starts work that comes again and again as CUDA graphs.
//
// The host still goes through every step, and lists its work. So nothing has to know what may
// change from one step to the next: where a list differs from a graph in a few kernels' arguments,
// as for dropout and the learning rate, those kernels are set anew.

#ifndef SAMESUM_KERNELS_CUDA_GRAPHS_H_
#define SAMESUM_KERNELS_CUDA_GRAPHS_H_

#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "kernels/cuda/context.h"
#include "kernels/cuda/work_list.h"

namespace samesum::cuda {

// Not thread-safe.
class Graphs {
 public:
  explicit Graphs(Context& gpu) : gpu_(gpu) {}

  // Making a graph takes longer than starting its items one by one, so a list gets one only when it
  // comes for the second time.
  absl::Status Start(const WorkList& work, GpuStream stream);

 private:
  struct Known {
    WorkList work;
    // Empty until it has come again. Changes to `launchable` name the nodes of `graph`.
    std::shared_ptr<CUgraph_st> graph;
    std::vector<CUgraphNode> nodes;
    std::shared_ptr<CUgraphExec_st> launchable;
  };

  absl::Status Build(const WorkList& work, Known& known);
  absl::Status Change(const WorkList& work, Known& known);
  void Remember(const WorkList& work);

  Context& gpu_;
  std::list<Known> known_;  // The one that was used last comes first.
  int64_t items_ = 0;       // In all of them.
  int64_t frees_ = 0;
};

}  // namespace samesum::cuda

#endif  // SAMESUM_KERNELS_CUDA_GRAPHS_H_

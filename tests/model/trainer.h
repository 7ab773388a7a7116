#ifndef SAMESUM_TESTS_MODEL_TRAINER_H_
#define SAMESUM_TESTS_MODEL_TRAINER_H_

#include <memory>

#include "model/train/lone_peers.h"
#include "model/train/replica.h"
#include "tests/support/files.h"

namespace samesum {

// A lone replica with its threads.
struct Trainer {
  Trainer(const Graph& graph, const Device& device, int workers, const Checkpoint& start,
          const ReplicaOptions& options = {})
      : team(workers), replica(Must(Replica::Create(graph, device, team, start, options))) {}

  v1::StepResult Step(const Batch& batch) { return Must(replica->Step(batch, peers)); }

  Team team;
  LonePeers peers{team.size()};
  std::unique_ptr<Replica> replica;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_MODEL_TRAINER_H_

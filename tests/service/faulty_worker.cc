// faulty_worker COORDINATOR STEP: a worker process that flips one bit of its weights before that
// step.

#include <string>

#include "kernels/isa.h"
#include "tests/support/faults.h"
#include "worker/worker.h"

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const samesum::WorkerOptions options{
      .coordinator = argv[1],
      .device = &samesum::FastestCpu(),
      .tamper = samesum::Inflict(
          {.site = samesum::Exposed::kWeights, .step = std::stoi(argv[2]), .bits = 4}),
      .even_grains = true};
  return samesum::RunWorker(options, [] { return false; }).ok() ? 0 : 1;
}

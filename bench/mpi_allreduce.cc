// The loop of `samesum bench allreduce`, around MPI_Allreduce. The arguments are sizes in bytes.

#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

namespace {

double MedianSeconds(int bytes, int rank) {
  const int count = bytes / 4;
  std::vector<float> mine(count);
  std::vector<float> total(count);
  std::vector<double> seconds;
  for (int run = 0; run < (bytes < 1 << 20 ? 1000 : 25); ++run) {
    int next = run + rank;
    for (float& value : mine) value = static_cast<float>(next++ & 1023) * 0.37F;
    MPI_Barrier(MPI_COMM_WORLD);
    const double before = MPI_Wtime();
    MPI_Allreduce(mine.data(), total.data(), count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    seconds.push_back(MPI_Wtime() - before);
  }
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int i = 1; i < argc; ++i) {
    const double median = MedianSeconds(std::stoi(argv[i]), rank);
    if (rank == 0) std::printf("%s %.2f\n", argv[i], median * 1e6);
  }
  return MPI_Finalize();
}

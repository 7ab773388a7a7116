// One MPI and samesum in the same two processes, in turns on the same loop.
//
// usage: mpiexec -n 2 PROGRAM TRANSPORT CALL BYTES...
//
// Prints a line for each size: the median microseconds of MPI, of samesum on the heap, and of
// samesum in its own buffers. MPI has neither bfloat16 nor exact sums, and adds as many bytes of
// float32.

#include <mpi.h>
#include <samesum/samesum.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

void Check(samesumResult_t result) {
  if (result == samesumSuccess) return;
  std::fprintf(stderr, "%s\n", samesumGetLastError());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

struct Side {
  // `count` is that of the larger buffer.
  void Call(const std::string& call, int count) const {
    constexpr samesumDataType_t kFloat = samesumFloat32;
    if (call == "reduce-scatter") {
      if (comm != nullptr)
        return Check(samesumReduceScatter(in, out, count / 2, kFloat, samesumSum, comm));
      MPI_Reduce_scatter_block(in, out, count / 2, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else if (call == "all-gather") {
      if (comm != nullptr) return Check(samesumAllGather(in, out, count / 2, kFloat, comm));
      MPI_Allgather(in, count / 2, MPI_FLOAT, out, count / 2, MPI_FLOAT, MPI_COMM_WORLD);
    } else if (comm == nullptr) {
      MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else if (call == "bfloat16") {
      Check(samesumAllReduce(in, out, size_t{2} * count, samesumBfloat16, samesumSum, comm));
    } else {
      Check(samesumAllReduce(in, out, count, kFloat,
                             call == "exact_sum" ? samesumExactSum : samesumSum, comm));
    }
  }

  // The input is written anew before each call, as a gradient would be.
  void Time(const std::string& call, int count, int shift) {
    for (int i = 0; i < count; ++i) in[i] = static_cast<float>((i + shift) & 1023) * 0.37F;
    comm != nullptr ? Check(samesumBarrier(comm)) : static_cast<void>(MPI_Barrier(MPI_COMM_WORLD));
    const double before = MPI_Wtime();
    Call(call, count);
    seconds.push_back(MPI_Wtime() - before);
  }

  samesumComm_t comm;  // Null for MPI.
  float* in;
  float* out;
  std::vector<double> seconds;
};

void Compare(samesumComm_t comm, const std::string& call, int bytes, int rank) {
  const int count = bytes / 4;
  std::vector<float> in(count);
  std::vector<float> out(count);
  void* shared[2] = {};
  for (void*& buffer : shared) Check(samesumMemAlloc(&buffer, bytes));
  Side sides[] = {{nullptr, in.data(), out.data()},
                  {comm, in.data(), out.data()},
                  {comm, static_cast<float*>(shared[0]), static_cast<float*>(shared[1])}};
  const int calls = bytes < 1 << 20 ? 200 : 5;
  for (int turn = 0; turn < 5; ++turn) {
    for (Side& side : sides) {
      for (int i = 0; i < calls; ++i) side.Time(call, count, i + rank);
    }
  }
  for (void* const buffer : shared) Check(samesumMemFree(buffer));
  if (rank != 0) return;
  std::printf("%d", bytes);
  for (Side& side : sides) {
    std::ranges::sort(side.seconds);
    std::printf(" %.3f", side.seconds[side.seconds.size() / 2] * 1e6);
  }
  std::printf("\n");
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int first_process = getpid();
  MPI_Bcast(&first_process, 1, MPI_INT, 0, MPI_COMM_WORLD);
  const std::string name = "bench-" + std::to_string(first_process);
  samesumConfig_t config = SAMESUM_CONFIG_INITIALIZER;
  config.name = name.c_str();
  config.transport = argv[1];
  samesumComm_t comm = nullptr;
  Check(samesumCommInitRank(&comm, 2, rank, &config));
  for (int i = 3; i < argc; ++i) Compare(comm, argv[2], std::stoi(argv[i]), rank);
  Check(samesumCommDestroy(comm));
  return MPI_Finalize();
}

#ifndef SAMESUM_TESTS_COLLECTIVE_TRIAL_H_
#define SAMESUM_TESTS_COLLECTIVE_TRIAL_H_

#include <vector>

#include "collective/call.h"
#include "tests/collective/group.h"

namespace samesum {

// A random call, with each rank's input and the result that it must get.
struct Trial {
  using Kind = collective::Kind;

  Trial(uint64_t seed, int ranks) {
    Rng rng(seed);
    kind = static_cast<Kind>(seed % 6 + 1);
    type = rng.OneOf(kAllTypes);
    op = rng.OneOf(kAllOps);
    if (!Suits(op, type)) op = Op::kSum;
    root = static_cast<int>(rng.Between(0, ranks - 1));
    in_place = rng.Between(0, 1) == 1;
    const int blocks = collective::SendsBlocks(kind) ? ranks : 1;
    count = rng.OneOf({0, 1, 5, 4099 / blocks, 1'500'007 / ranks / blocks / SizeOf(type)});
    block = count * SizeOf(type);
    if (collective::Reduces(kind) && rng.Between(0, 1) == 1) {
      for (int rank = 0; rank < ranks; ++rank) runs.push_back(rng.OneOf({0, 1, 1, 2, 3, 6}));
      ++runs[root];
    }

    // The oracle is slow, so long arrays repeat with a period that divides no chunk.
    const int64_t period = std::min<int64_t>(count * blocks, 211);
    const auto repeated = [&](Array array) {
      while (std::ssize(array) < block * blocks) array += array;
      return array.substr(0, block * blocks);
    };
    std::vector<Array> leaves;
    sent.resize(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      for (int64_t leaf = 0; leaf < LeavesOf(rank).value_or(1); ++leaf) {
        sent[rank] += repeated(leaves.emplace_back(RandomArray(rng, type, period, 20 * ranks)));
      }
    }
    const Array reduced = collective::Reduces(kind) ? repeated(Reduced(leaves, type, op)) : "";
    expected.resize(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      if (kind == Kind::kAllReduce || (kind == Kind::kReduce && rank == root))
        expected[rank] = reduced;
      if (kind == Kind::kReduceScatter) expected[rank] = reduced.substr(rank * block, block);
      if (kind == Kind::kBroadcast) expected[rank] = sent[root];
      for (int peer = 0; peer < ranks && collective::ReceivesBlocks(kind); ++peer) {
        expected[rank] += sent[peer].substr(blocks > 1 ? rank * block : 0, block);
      }
    }
  }

  Communicator::Leaves LeavesOf(int rank) const {
    return runs.empty() ? std::nullopt : std::optional(runs[rank]);
  }

  absl::Status Call(Communicator& group, const char* send, char* receive,
                    Communicator::Stream stream = {}) const {
    const Communicator::Leaves leaves = LeavesOf(group.rank());
    if (kind == Kind::kAllReduce)
      return group.AllReduce(send, receive, count, type, op, leaves, stream);
    if (kind == Kind::kReduce)
      return group.Reduce(send, receive, count, type, op, root, leaves, stream);
    if (kind == Kind::kAllGather) return group.AllGather(send, receive, count, type, stream);
    if (kind == Kind::kBroadcast) return group.Broadcast(send, receive, count, type, root, stream);
    if (kind == Kind::kAllToAll) return group.AllToAll(send, receive, count, type, stream);
    return group.ReduceScatter(send, receive, count, type, op, leaves, stream);
  }

  absl::Status Queue(Communicator& group, const char* send, char* receive, GpuStream stream) const {
    if (kind == Kind::kAllReduce)
      return group.AllReduceAsync(send, receive, count, type, op, stream, runs);
    if (kind == Kind::kReduce)
      return group.ReduceAsync(send, receive, count, type, op, root, stream, runs);
    if (kind == Kind::kAllGather) return group.AllGatherAsync(send, receive, count, type, stream);
    if (kind == Kind::kBroadcast)
      return group.BroadcastAsync(send, receive, count, type, root, stream);
    if (kind == Kind::kAllToAll) return group.AllToAllAsync(send, receive, count, type, stream);
    return group.ReduceScatterAsync(send, receive, count, type, op, stream, runs);
  }

  // Both buffers lie in one array, of which nothing but the result may change. Returns where.
  std::pair<char*, char*> LayOut(const Communicator& group, Array& memory, Array& wanted) const {
    const Array& input = sent[group.rank()];
    const Array& result = expected[group.rank()];
    const size_t own = in_place ? group.rank() * block : 0;
    const size_t send = 1 + (kind == Kind::kAllGather ? own : 0);
    const size_t receive =
        in_place ? 1 + (kind == Kind::kReduceScatter ? own : 0) : 2 + input.size();
    memory.assign(receive + input.size() + result.size() + 64, '?');
    memory.replace(send, input.size(), input);
    wanted = memory;
    wanted.replace(receive, result.size(), result);
    return {&memory[send], &memory[receive]};
  }

  void Check(Communicator& group, Array& memory, Array& wanted) const {
    const auto [send, receive] = LayOut(group, memory, wanted);
    EXPECT_OK(Call(group, send, receive));
    Compare(group, memory, wanted);
  }

  // The same in a shared buffer, which is spoilt at once: no peer may still be reading it.
  void CheckShared(Communicator& group, Array& memory, Array& wanted) const {
    const auto [send, receive] = LayOut(group, memory, wanted);
    char* const shared = static_cast<char*>(OrDie(AllocateShared(std::ssize(memory))));
    memory.copy(shared, memory.size());
    EXPECT_OK(Call(group, shared + (send - memory.data()), shared + (receive - memory.data())));
    std::copy_n(shared, memory.size(), memory.data());
    EXPECT_OK(FreeShared(shared));
    Compare(group, memory, wanted);
  }

  void Compare(const Communicator& group, const Array& memory, const Array& wanted) const {
    EXPECT_TRUE(SameBytes(memory, wanted))
        << collective::Call{kind, type, op, {}, root, count}.Text() << " on rank " << group.rank()
        << " of " << group.size() << (in_place ? ", in place" : "")
        << (runs.empty() ? "" : ", runs");
  }

  Kind kind;
  DataType type;
  Op op;
  int root;
  bool in_place;
  int64_t count;
  int64_t block;
  std::vector<int64_t> runs;
  std::vector<Array> sent;
  std::vector<Array> expected;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_COLLECTIVE_TRIAL_H_

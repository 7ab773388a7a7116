#include "tests/emulation/ptx/warp.h"

#include <algorithm>

#include "tests/emulation/grid.h"

namespace emulation::ptx {
namespace {

using Flow = Operation::Flow;

void Blend(const uint32_t* __restrict from, Lanes lanes, uint32_t* __restrict to) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t taken = -(lanes >> lane & 1);
    to[lane] = (from[lane] & taken) | (to[lane] & ~taken);
  }
}

}  // namespace

void Warp::Start(unsigned block_index, unsigned blocks) {
  for (int lane = 0; lane < kLanes; ++lane) {
    registers_[kThreadIndex].Set(lane, index_ * kLanes + lane);
    registers_[kBlockIndex].Set(lane, block_index);
    registers_[kGridSize].Set(lane, blocks);
    copies_[lane].Forget();
  }
  paths_ = {{0, kEveryLane}};
}

void Warp::Commit(Slot slot, const Register& values, size_t bytes) const {
  Blend(values.low, lanes_, registers_[slot].low);
  if (bytes == 8) Blend(values.high, lanes_, registers_[slot].high);
}

void Warp::Fail(const Operation& operation, int lane, std::string_view why) const {
  const Instruction& text = *operation.text;
  std::string place = "line " + std::to_string(text.line) + " of the PTX";
  if (const auto& files = block_.program.module->files; files.contains(text.source.file)) {
    place += ", from " + std::string(files.at(text.source.file)) + ":" +
             std::to_string(text.source.line);
  }
  throw Error(block_.program.name + ", block " + std::to_string(registers_[kBlockIndex].low[0]) +
              ", thread " + std::to_string(index_ * kLanes + lane) + ", " +
              std::string(text.opcode) + ": " + std::string(why) + " (" + place + ")");
}

void Warp::FailOutside(const Operation& operation, int lane, const Variable& variable,
                       uint64_t offset) const {
  Fail(operation, lane,
       "offset " + std::to_string(static_cast<int64_t>(offset)) + " is outside the " +
           std::to_string(variable.bytes) + " bytes of " + std::string(variable.name));
}

void Warp::FindAllocationOf(const Operation& operation, int lane, const std::byte* start,
                            uint64_t bytes) {
  const auto known = std::ranges::find_if(
      block_.allocations, [&](std::span<std::byte> one) { return Holds(one, start, bytes); });
  last_allocation_ = known != block_.allocations.end()
                         ? *known
                         : block_.allocations.emplace_back(block_.find_allocation(start));
  if (!Holds(last_allocation_, start, bytes)) {
    Fail(operation, lane, "the address is outside every allocation");
  }
}

bool Warp::MustWait(Path path) const {
  const Flow flow = block_.program.operations[path.at].flow;
  return path.lanes != kEveryLane && (flow == Flow::kNextTogether || flow == Flow::kBarrier);
}

Lanes Warp::Guarded(const Operation& operation, Lanes lanes) const {
  if (!operation.guarded) return lanes;
  const Register& guard = In(operation.guard);
  Lanes set = 0;
  for (int lane = 0; lane < kLanes; ++lane) set |= (guard.low[lane] & 1) << lane;
  return lanes & (operation.guard_negated ? ~set : set);
}

void Warp::Park(Path path) {
  if (path.lanes == 0) return;
  const auto place = std::ranges::lower_bound(paths_, path.at, {}, &Path::at);
  if (place != paths_.end() && place->at == path.at) {
    place->lanes |= path.lanes;
  } else {
    paths_.insert(place, path);
  }
}

// The path that is furthest behind goes first, so that lanes which have parted meet again.
bool Warp::Advance() {
  const std::vector<Operation>& operations = block_.program.operations;
  while (!paths_.empty()) {
    auto next = std::ranges::find_if(paths_, [&](Path path) { return !MustWait(path); });
    if (next == paths_.end()) {
      Fail(operations[paths_[0].at], std::countr_zero(paths_[0].lanes),
           "not all lanes of the warp get here");
    }
    Path path = *next;
    next = paths_.erase(next);
    const int64_t meeting = next != paths_.end() ? next->at : -1;
    for (bool straight = true; straight && path.at != meeting && !MustWait(path);) {
      const Operation& operation = operations[path.at++];
      lanes_ = Guarded(operation, path.lanes);
      if (lanes_ == 0) continue;
      if (operation.run != nullptr) {
        operation.run(*this, operation);
        continue;
      }
      if (operation.flow == Flow::kBarrier) {
        Park(path);
        return false;
      }
      if (operation.flow == Flow::kBranch) Park({operation.offset, lanes_});
      path.lanes &= ~lanes_;
      straight = false;
    }
    Park(path);
  }
  return true;
}

int64_t Run(const Program& program, unsigned blocks, const void* arguments,
            const FindAllocation& find_allocation) {
  // Kept between grids, since a kernel names thousands of registers and touches few.
  static auto& registers = *new std::vector<Register>;
  const size_t count = program.threads / kLanes;
  registers.resize(std::max(registers.size(), count * program.registers));

  const GpuFloatMode mode;
  Block block{program, find_allocation};
  auto& [of_grid, of_block, of_threads] = block.memory_of;
  const auto* const first = static_cast<const std::byte*>(arguments);
  of_grid.assign(first, first + program.argument_bytes());
  std::vector<Warp> warps;
  warps.reserve(count);
  for (size_t i = 0; i < count; ++i)
    warps.emplace_back(block, i, &registers[i * program.registers]);

  for (const unsigned block_index : Turns(blocks)) {
    // What is read before it is written is a NaN.
    of_block.assign(program.bytes_of[1], std::byte{0xFF});
    of_threads.assign(program.bytes_of[2] * program.threads, std::byte{0xFF});
    for (Warp& warp : warps) warp.Start(block_index, blocks);
    for (size_t done = 0; done < count;) {
      for (const unsigned warp : Turns(count)) done += warps[warp].Advance() ? 1 : 0;
      if (done > 0 && done < count) throw Error(program.name + ": not all warps reach a barrier");
    }
  }
  return block.global_bytes;
}

}  // namespace emulation::ptx

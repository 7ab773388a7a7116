// The instructions that move values between a lane and memory, or between lanes.

#include <algorithm>
#include <cstring>

#include "tests/emulation/ptx/instructions.h"
#include "tests/emulation/ptx/warp.h"

namespace emulation::ptx {
namespace {

std::byte* PlaceOf(Warp& warp, const Operation& operation, Slot address, int lane, size_t bytes) {
  return warp.Access(operation, lane, warp.In(address).Get<uint64_t>(lane) + operation.offset,
                     bytes);
}

// An integer fills a wider register by its sign.
template <typename T, typename InRegister>
void Load(Warp& warp, const Operation& operation) {
  const int width = operation.width;
  warp.ForEachLane([&](int lane) {
    const std::byte* const from =
        PlaceOf(warp, operation, operation.slots[width], lane, width * sizeof(T));
    for (int i = 0; i < width; ++i) {
      T value;
      std::memcpy(&value, from + i * sizeof(T), sizeof(T));
      warp.Out(operation.slots[i]).Set<InRegister>(lane, value);
    }
  });
}

template <typename T>
void Store(Warp& warp, const Operation& operation) {
  const int width = operation.width;
  warp.ForEachLane([&](int lane) {
    std::byte* const to = PlaceOf(warp, operation, operation.slots[0], lane, width * sizeof(T));
    for (int i = 0; i < width; ++i) {
      const T value = warp.In(operation.slots[1 + i]).Get<T>(lane);
      std::memcpy(to + i * sizeof(T), &value, sizeof(T));
    }
  });
}

template <typename T>
void AddAtomically(Warp& warp, const Operation& operation) {
  warp.ForEachLane([&](int lane) {
    std::byte* const place = PlaceOf(warp, operation, operation.slots[1], lane, sizeof(T));
    T before;
    std::memcpy(&before, place, sizeof(T));
    const T after = before + warp.In(operation.slots[2]).Get<T>(lane);
    std::memcpy(place, &after, sizeof(T));
    warp.Out(operation.slots[0]).Set(lane, before);
  });
}

// shfl.sync.bfly result|in range, value, distance, last lane, lanes
void Butterfly(Warp& warp, const Operation& operation) {
  std::array<Slot, 6> slots{};
  std::copy_n(operation.slots.begin(), slots.size(), slots.begin());
  const auto [result, in_range, value, distance, last, lanes] = slots;
  const Register offered = warp.In(value);
  for (int lane = 0; lane < kLanes; ++lane) {
    if (warp.lanes() != kEveryLane || warp.In(lanes).low[lane] != kEveryLane ||
        warp.In(last).low[lane] != kLanes - 1) {
      warp.Fail(operation, lane, "only shuffles of a whole warp are known");
    }
    warp.Out(result).low[lane] = offered.low[(lane ^ warp.In(distance).low[lane]) % kLanes];
    warp.Out(in_range).low[lane] = 1;
  }
}

// cp.async [to], [from], bytes, whether to ignore the source
void StartCopy(Warp& warp, const Operation& operation) {
  warp.ForEachLane([&](int lane) {
    const uint32_t bytes = warp.In(operation.slots[2]).low[lane];
    if (bytes != operation.width) warp.Fail(operation, lane, "that size is unknown");
    const auto from = warp.In(operation.slots[1]).Get<uint64_t>(lane);
    const bool absent = (warp.In(operation.slots[3]).low[lane] & 1) != 0;
    warp.CopiesOf(lane).Start(PlaceOf(warp, operation, operation.slots[0], lane, bytes),
                              absent ? nullptr : warp.AccessGlobal(operation, lane, from, bytes),
                              bytes);
  });
}

void GroupCopies(Warp& warp, const Operation& /*operation*/) {
  warp.ForEachLane([&](int lane) { warp.CopiesOf(lane).Group(); });
}

void AwaitGroups(Warp& warp, const Operation& operation) {
  warp.ForEachLane(
      [&](int lane) { warp.CopiesOf(lane).AwaitGroupsBut(warp.In(operation.slots[0]).low[lane]); });
}

struct Element {
  const char* type;
  decltype(Operation::run) load;
  decltype(Operation::run) store;
};

template <typename T,
          typename InRegister = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>>
constexpr Element ElementOf(const char* type) {
  return {type, Load<T, InRegister>, Store<std::make_unsigned_t<T>>};
}

constexpr Element kElements[] = {ElementOf<uint8_t>("b8"),   ElementOf<uint8_t>("u8"),
                                 ElementOf<int8_t>("s8"),    ElementOf<uint16_t>("b16"),
                                 ElementOf<uint16_t>("u16"), ElementOf<int16_t>("s16"),
                                 ElementOf<uint32_t>("b32"), ElementOf<uint32_t>("u32"),
                                 ElementOf<int32_t>("s32"),  ElementOf<uint64_t>("b64"),
                                 ElementOf<uint64_t>("u64"), ElementOf<uint64_t>("s64"),
                                 ElementOf<uint64_t>("f64"), ElementOf<uint32_t, uint32_t>("f32")};

void AddAccesses(InstructionSet& set, const std::string& space_name, Space space) {
  for (const auto& [width, modifier, values] :
       {std::tuple<uint8_t, const char*, const char*>{1, ".", "_"},
        {2, ".v2.", "{__}"},
        {4, ".v4.", "{____}"}}) {
    for (const auto& [type, load, store] : kElements) {
      const std::string tail = space_name + modifier + type + " ";
      set["ld" + tail + values + ",[_]"] = {.run = load, .space = space, .width = width};
      set["st" + tail + "[_]," + values] = {.run = store, .space = space, .width = width};
    }
  }
  set["atom" + space_name + ".add.u32 _,[_],_"] = {.run = AddAtomically<uint32_t>, .space = space};
  set["atom" + space_name + ".add.u64 _,[_],_"] = {.run = AddAtomically<uint64_t>, .space = space};
}

}  // namespace

void AddTransfers(InstructionSet& set) {
  AddAccesses(set, "", Space::kGeneric);
  AddAccesses(set, ".global", Space::kGlobal);
  AddAccesses(set, ".global.nc", Space::kGlobal);  // Through the cache for what no thread writes.
  AddAccesses(set, ".shared", Space::kShared);
  AddAccesses(set, ".local", Space::kLocal);
  AddAccesses(set, ".param", Space::kParameter);
  set["cp.async.ca.shared.global [_],[_],_,_"] = {
      .run = StartCopy, .space = Space::kShared, .width = 4};
  set["cp.async.cg.shared.global [_],[_],_,_"] = {
      .run = StartCopy, .space = Space::kShared, .width = 16};
  set["cp.async.commit_group"] = {GroupCopies};
  set["cp.async.wait_group _"] = {AwaitGroups};
  set["shfl.sync.bfly.b32 {__},_,_,_,_"] = {Butterfly, Operation::Flow::kNextTogether};
}

}  // namespace emulation::ptx

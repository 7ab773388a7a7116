// samesum._native: the collectives, the tree and the digests, on bare addresses. The Python files
// check the arrays and keep them alive. samesum/_native.pyi describes the interface.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <csignal>

#include "base/machine.h"
#include "base/status.h"
#include "base/version.h"
#include "binding.h"
#include "collective/environment.h"
#include "kernels/digest.h"
#include "kernels/float_mode.h"
#include "kernels/reducer.h"

namespace samesum {
namespace {

using Leaves = Communicator::Leaves;
using StreamHandle = std::optional<Address>;

Communicator::Stream StreamOf(StreamHandle handle) {
  return handle ? Communicator::Stream(At<CUstream_st>(*handle)) : std::nullopt;
}

// Python tells only its main thread of Ctrl-C, and that may be waiting in C++ for another, as in
// DDP's backward pass. So we count them too, until the program sets a handler of its own.
std::atomic<unsigned> interrupts = 0;
// Empty on a thread that Python has not sent into a call, such as a group's watchdog.
thread_local std::optional<unsigned> interrupts_before_call;
void (*pythons_handler)(int) = nullptr;

void CountInterrupt(int number) {
  ++interrupts;
  pythons_handler(number);
}

void WatchInterrupts() {
  const nb::module_ signals = nb::module_::import_("signal");
  struct sigaction action {};
  sigaction(SIGINT, nullptr, &action);
  if (!signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler")) ||
      (action.sa_flags & SA_SIGINFO) != 0 || action.sa_handler == SIG_DFL ||
      action.sa_handler == SIG_IGN || pythons_handler != nullptr) {
    return;
  }
  pythons_handler = std::exchange(action.sa_handler, CountInterrupt);
  sigaction(SIGINT, &action, nullptr);
}

// Lets other Python threads run meanwhile.
template <typename Work>
auto Released(Work work) {
  interrupts_before_call = interrupts.load();
  auto result = [&] {
    const nb::gil_scoped_release release;
    return work();
  }();
  Check(StatusOf(result));
  if constexpr (!std::is_same_v<decltype(result), absl::Status>) return *std::move(result);
}

bool SignalHasRaised() {
  if (!interrupts_before_call) return false;
  if (Py_IsInitialized() == 0) return true;
  const nb::gil_scoped_acquire acquire;
  return PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0 ||
         interrupts != *interrupts_before_call;
}

// An object with the methods of samesum.Store.
class PythonStore final : public Store {
 public:
  explicit PythonStore(nb::object store) : store_(std::move(store)) {}
  ~PythonStore() override {
    const nb::gil_scoped_acquire acquire;
    store_.reset();
  }

  absl::Status Set(const std::string& key, const std::string& value) override {
    return Call([&] { store_.attr("set_value")(key, nb::bytes(value.data(), value.size())); });
  }

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) override {
    std::optional<std::string> value;
    RETURN_IF_ERROR(Call([&] {
      if (const nb::object found = store_.attr("get_value")(key); !found.is_none())
        value.emplace(nb::bytes(found).c_str(), nb::bytes(found).size());
    }));
    return value;
  }

 private:
  // The store's exception is kept for Check to raise.
  template <typename Work>
  static absl::Status Call(Work work) {
    const nb::gil_scoped_acquire acquire;
    try {
      if (PyErr_Occurred() == nullptr) work();
    } catch (nb::python_error& error) {
      error.restore();
    }
    return PyErr_Occurred() == nullptr ? absl::OkStatus()
                                       : absl::CancelledError("its store failed");
  }

  nb::object store_;
};

std::chrono::milliseconds Timeout(double seconds) {
  if (!(seconds >= 0.001)) Check(Invalid("timeout: must be a positive number of seconds"));
  return std::chrono::milliseconds(std::llround(1000 * std::min(seconds, 1e9)));
}

std::unique_ptr<Communicator> Join(std::optional<std::pair<int, int>> place, nb::handle store,
                                   const std::optional<std::string>& name,
                                   const std::optional<std::string>& secret,
                                   std::optional<double> timeout,
                                   const std::optional<std::string>& transport,
                                   std::optional<int> gpu) {
  std::optional<collective::RankAndSize> own;
  if (place) own = {place->first, place->second};
  GroupOptions options = Released([&] { return collective::ReadEnvironment(own); });
  options.name = name.value_or(options.name);
  options.secret = secret.value_or(options.secret);
  if (timeout) options.timeout = Timeout(*timeout);
  if (transport) options.transport = Released([&] { return ParseTransportKind(*transport); });
  options.gpu = gpu;
  options.should_stop = SignalHasRaised;
  WatchInterrupts();
  if (nb::isinstance<nb::str>(store)) {
    const auto folder = nb::cast<std::string>(store);
    options.store = Released([&] { return OpenFolderStore(folder); });
  } else if (!store.is_none()) {
    options.store = std::make_shared<PythonStore>(nb::borrow(store));
  }
  Check(collective::ChooseStore(options));
  return Released([&] { return Communicator::Join(options); });
}

void ReduceRows(Address rows, Address out, int64_t leaves, int64_t count, uint8_t type,
                uint8_t op) {
  Released([&]() -> absl::Status {
    ASSIGN_OR_RETURN(const Reducer* const reducer, Reducer::Find(DataType{type}, Op{op}));
    if (leaves < 1 || leaves > kMaxLeaves)
      return Invalid("there must be from 1 to %d leaves, not %d", kMaxLeaves, leaves);
    const FloatMode mode;
    const Term all{.data = At<std::byte>(rows), .leaves = leaves, .stride = count * reducer->size};
    reducer->Fold({&all, 1}, count, leaves, At<std::byte>(out));
    return absl::OkStatus();
  });
}

// DigestArray's result in one sweep and without a copy, or nothing if a value is not finite.
std::optional<uint64_t> DigestIfFinite(Address address, size_t count) {
  constexpr uint32_t kExponent = 0x7F800000;
  const std::span values(At<const float>(address), count);
  std::vector<uint64_t> digests;
  for (size_t at = 0; at < count; at += kDigestBlock) {
    const auto block = values.subspan(at, std::min<size_t>(kDigestBlock, count - at));
    digests.push_back(DigestBlock(block));  // First, since it reads memory with wider vectors.
    uint32_t carries = 0;  // Adding one to an exponent of all ones carries into the sign.
    for (const float x : block) carries |= (std::bit_cast<uint32_t>(x) & kExponent) + (1U << 23);
    if (carries >> 31 != 0) return std::nullopt;
  }
  return CombineDigests(digests);
}

// These return at once, with the call on the stream.
void BindQueuedCalls(nb::class_<Communicator>& bound) {
  bound
      .def("synchronize",
           [](Communicator& group) { Released([&] { return group.Synchronize(); }); })
      .def("raise_async_error", [](const Communicator& group) { Check(group.AsyncError()); })
      .def("all_reduce_async",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              uint8_t op, Address stream) {
             Released([&] {
               return group.AllReduceAsync(At(send), At(receive), count, DataType{type}, Op{op},
                                           At<CUstream_st>(stream));
             });
           })
      .def("reduce_async",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              uint8_t op, int root, Address stream) {
             Released([&] {
               return group.ReduceAsync(At(send), At(receive), count, DataType{type}, Op{op}, root,
                                        At<CUstream_st>(stream));
             });
           })
      .def("reduce_scatter_async",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              uint8_t op, Address stream) {
             Released([&] {
               return group.ReduceScatterAsync(At(send), At(receive), count, DataType{type}, Op{op},
                                               At<CUstream_st>(stream));
             });
           })
      .def("all_gather_async",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              Address stream) {
             Released([&] {
               return group.AllGatherAsync(At(send), At(receive), count, DataType{type},
                                           At<CUstream_st>(stream));
             });
           })
      .def("broadcast_async",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              int root, Address stream) {
             Released([&] {
               return group.BroadcastAsync(At(send), At(receive), count, DataType{type}, root,
                                           At<CUstream_st>(stream));
             });
           })
      .def("all_to_all_async", [](Communicator& group, Address send, Address receive, int64_t count,
                                  uint8_t type, Address stream) {
        Released([&] {
          return group.AllToAllAsync(At(send), At(receive), count, DataType{type},
                                     At<CUstream_st>(stream));
        });
      });
}

void BindMessages(nb::module_& module, nb::class_<Communicator>& bound) {
  nb::class_<Request>(module, "Request")
      .def("test", &Request::Test)
      .def("test_within",
           [](Request& request, double seconds) {
             const std::chrono::milliseconds longest = Timeout(std::max(seconds, 0.001));
             return Released([&] { return absl::StatusOr<bool>(request.TestWithin(longest)); });
           })
      .def("wait", [](Request& request) { Released([&] { return request.Wait(); }); })
      .def_prop_ro("peer", &Request::peer);
  bound
      .def("start_send",
           [](Communicator& group, Address send, int64_t count, uint8_t type, int to, int tag) {
             return Released(
                 [&] { return group.StartSend(At(send), count, DataType{type}, to, tag); });
           })
      .def("start_receive", [](Communicator& group, Address receive, int64_t count, uint8_t type,
                               int from, int tag) {
        return Released(
            [&] { return group.StartReceive(At(receive), count, DataType{type}, from, tag); });
      });
}

nb::ndarray<nb::numpy, uint8_t> SharedBytes(int64_t bytes) {
  void* const memory = Released([&] { return AllocateShared(bytes); });
  const nb::capsule owner(memory, [](void* start) noexcept { FreeShared(start).IgnoreError(); });
  return {memory, {static_cast<size_t>(bytes)}, owner};
}

void BindGroup(nb::module_& module) {
  using nb::arg;
  const auto leaves = arg("leaves").none() = nb::none();
  const auto stream = arg("stream").none() = nb::none();
  nb::class_<Communicator> bound(module, "Group");
  BindQueuedCalls(bound);
  BindMessages(module, bound);
  bound.def_prop_ro("rank", &Communicator::rank)
      .def_prop_ro("size", &Communicator::size)
      .def("abort", &Communicator::Abort)
      .def("set_timeout",
           [](Communicator& group, double seconds) { group.SetTimeout(Timeout(seconds)); })
      .def("gather",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              int root) {
             Released(
                 [&] { return group.Gather(At(send), At(receive), count, DataType{type}, root); });
           })
      .def("scatter",
           [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
              int root) {
             Released(
                 [&] { return group.Scatter(At(send), At(receive), count, DataType{type}, root); });
           })
      .def("barrier", [](Communicator& group) { Released([&] { return group.Barrier(); }); })
      .def("split", [](Communicator& group, int color,
                       int key) { return Released([&] { return group.Split(color, key); }); })
      .def(
          "all_reduce",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             uint8_t op, Leaves leaves, StreamHandle stream) {
            Released([&] {
              return group.AllReduce(At(send), At(receive), count, DataType{type}, Op{op}, leaves,
                                     StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), arg("op"), leaves, stream)
      .def(
          "reduce",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             uint8_t op, int root, Leaves leaves, StreamHandle stream) {
            Released([&] {
              return group.Reduce(At(send), At(receive), count, DataType{type}, Op{op}, root,
                                  leaves, StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), arg("op"), arg("root"), leaves,
          stream)
      .def(
          "reduce_scatter",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             uint8_t op, Leaves leaves, StreamHandle stream) {
            Released([&] {
              return group.ReduceScatter(At(send), At(receive), count, DataType{type}, Op{op},
                                         leaves, StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), arg("op"), leaves, stream)
      .def(
          "sum_subtrees",
          [](Communicator& group, const std::vector<Address>& addresses, Address receive,
             int64_t count, const std::vector<int64_t>& cuts, StreamHandle stream) {
            std::vector<const float*> sums(addresses.size());
            std::ranges::transform(addresses, sums.begin(), At<const float>);
            Released([&] {
              return group.SumSubtrees(sums, At<float>(receive), count, cuts, StreamOf(stream));
            });
          },
          arg("sums"), arg("receive"), arg("count"), arg("cuts"), stream)
      .def(
          "all_gather",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             StreamHandle stream) {
            Released([&] {
              return group.AllGather(At(send), At(receive), count, DataType{type},
                                     StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), stream)
      .def(
          "broadcast",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             int root, StreamHandle stream) {
            Released([&] {
              return group.Broadcast(At(send), At(receive), count, DataType{type}, root,
                                     StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), arg("root"), stream)
      .def(
          "all_to_all",
          [](Communicator& group, Address send, Address receive, int64_t count, uint8_t type,
             StreamHandle stream) {
            Released([&] {
              return group.AllToAll(At(send), At(receive), count, DataType{type}, StreamOf(stream));
            });
          },
          arg("send"), arg("receive"), arg("count"), arg("type"), stream);
  module.def("join", Join, arg("place").none(), arg("store").none(), arg("name").none(),
             arg("secret").none(), arg("timeout").none(), arg("transport").none(),
             arg("gpu").none());
}

void Bind(nb::module_& module) {
  nb::set_leak_warnings(false);  // PyTorch keeps its groups until the process ends.
  module.attr("version") = kVersion;
  BindGroup(module);
  BindOperators(module);
  module.def("shared_bytes", SharedBytes);
  module.def("reduce_rows", ReduceRows);
  module.def("usable_memory", UsableMemory);
  module.def("digest_if_finite", DigestIfFinite, nb::call_guard<nb::gil_scoped_release>());
  module.def("cut_grains", [](int64_t grains, int ranks) {
    return CutGrains(grains, std::vector<int>(ranks, 1));
  });
  // For each grain from `begin` up to `end`: how often the top two sums are added after it.
  module.def("merges", [](int64_t begin, int64_t end, int64_t grains) {
    SubtreeStack stack(grains);
    std::vector<int> merges;
    for (int64_t grain = begin; grain < end; ++grain)
      merges.push_back(stack.Push({grain, grain + 1}));
    return merges;
  });
  const nb::call_guard<nb::gil_scoped_release> released;
  module.def(
      "digest_floats",
      [](Address values, size_t count) {
        return DigestArray({At<const float>(values), count});
      },
      released);
  module.def(
      "digest_words",
      [](Address words, size_t count) {
        return CombineDigests({At<const uint64_t>(words), count});
      },
      released);
}

}  // namespace
}  // namespace samesum

NB_MODULE(_native, module) {
  samesum::Bind(module);
}  // NOLINT(performance-unnecessary-value-param)

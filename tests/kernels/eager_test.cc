// Operators on strided arrays give the reference's bits on every device, in any number of shares.

#include <algorithm>
#include <map>
#include <numeric>
#include <random>

#include "eager/formulas.h"
#include "eager/lines.h"
#include "eager/products.h"
#include "tests/support/devices.h"

namespace samesum {
namespace {

using eager::Sizes;

class EagerTest : public DeviceTest {
 protected:
  // Arrays on one device, with the same values and strides for the same seed.
  class Arrays {
   public:
    Arrays(eager::Executor& executor, uint32_t seed) : executor(executor), random_(seed) {}

    int64_t Below(int64_t n) { return static_cast<int64_t>(random_() % n); }
    int64_t OneOf(const Sizes& choices) { return choices[Below(std::ssize(choices))]; }

    // Its axes lie in any order, some with gaps.
    eager::Tensor Scattered(const Sizes& shape, ops::Format format = ops::Format::kFloat32) {
      Sizes order(shape.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::shuffle(order, random_);
      Sizes strides(shape.size());
      int64_t n = Below(5) == 0 ? 2 : 1;
      for (const int64_t axis : order)
        strides[axis] = std::exchange(n, n * shape[axis] + (Below(4) == 0 ? 1 : 0));
      return {Floats(format == ops::Format::kBFloat16 ? CeilDiv(n, 2) : n), format, shape, strides};
    }

    // Each half of a float is a finite bfloat16 too.
    float* Floats(int64_t n) {
      return Made(n, [&] { return (random_() & 0x83FF83FF) | 0x3C003C00; });
    }

    float* Made(int64_t n, absl::FunctionRef<uint32_t()> bits) {
      arrays_.emplace_back(OrDie(executor.device().Allocate(n)), n);
      executor.device().Upload(n, arrays_.back().first.get(), [&](float* host) {
        std::generate_n(host, n, [&] { return std::bit_cast<float>(bits()); });
      });
      return arrays_.back().first.get();
    }

    std::vector<uint64_t> Digests() const {
      std::vector<uint64_t> digests;
      for (const auto& [array, n] : arrays_) {
        std::vector<float> values(n);
        executor.device().Download(n, array.get(), values.data());
        digests.push_back(DigestArray(values));
      }
      return digests;
    }

    eager::Executor& executor;

   private:
    std::mt19937 random_;
    std::vector<std::pair<DeviceArray, int64_t>> arrays_;
  };

  static void ExpectTheReferencesBits(int cases, absl::FunctionRef<absl::Status(Arrays&)> run) {
    const auto digests = [&](const Device& on, int threads, uint32_t seed) {
      // Never destroyed, since a GPU's driver is gone by then.
      static auto& executors = *new std::map<const Device*, std::unique_ptr<eager::Executor>>;
      auto& executor = executors[&on];
      if (executor == nullptr) {
        executor = OrDie(eager::Executor::Open(
            on, [](void (*work)(void*), void* data, unsigned, unsigned) { work(data); }));
      }
      Arrays arrays(*executor, seed);
      EXPECT_OK(executor->Run({threads}, [&] { return run(arrays); }));
      return arrays.Digests();
    };
    for (int seed = 0; seed < (TestsGpus() ? cases / 4 : cases); ++seed)
      EXPECT_EQ(digests(bare_device(), 1 + seed % 5, seed), digests(plain(), 1, seed))
          << "seed " << seed;
  }

  static Sizes AnyShape(Arrays& arrays) {
    Sizes shape(1 + arrays.Below(4));
    int64_t room = TestsGpus() ? 2000 : 60000;
    for (int64_t& size : shape)
      room /= size = std::min(arrays.OneOf({1, 2, 3, 16, 37, 64, 600, 5000}), room);
    std::ranges::rotate(shape, shape.begin() + arrays.Below(std::ssize(shape)));
    return shape;
  }

  // One of the whole shape, and two that may be broadcast.
  static std::vector<eager::Tensor> AnyInputs(Arrays& arrays, const Sizes& shape) {
    std::vector<eager::Tensor> inputs{arrays.Scattered(shape)};
    for (const ops::Format format : {ops::Format::kFloat32, ops::Format::kBFloat16}) {
      Sizes own(shape.begin() + arrays.Below(std::ssize(shape)), shape.end());
      for (int64_t& size : own) size = arrays.OneOf({1, size, size});
      inputs.push_back(arrays.Scattered(own, format));
    }
    return inputs;
  }

  // fma(a, b, c), and that divided by 3.
  static eager::CompiledFormula TwoResults(bool wide) {
    constexpr ops::Program::Instruction kSteps[] = {
        {ops::Code::kFma, 3, 0, 1, 2}, {ops::Code::kDivide, 4, 3, ops::Program::kRegisters, 3}};
    return OrDie(eager::CompiledFormula::Of(wide, 3, {3}, kSteps, std::vector<uint8_t>{3, 4}));
  }
};

TEST_P(EagerTest, StoresFormulas) {
  ExpectTheReferencesBits(40, [](Arrays& arrays) {
    const Sizes shape = AnyShape(arrays);
    const std::vector<eager::Tensor> inputs = AnyInputs(arrays, shape);
    const std::vector outputs{inputs[0], arrays.Scattered(shape, ops::Format::kBFloat16)};
    return eager::StoreFormula(arrays.executor,
                               {TwoResults(arrays.Below(3) == 0), inputs, outputs});
  });
}

TEST_P(EagerTest, ReducesFormulas) {
  ExpectTheReferencesBits(80, [](Arrays& arrays) {
    const Sizes shape = AnyShape(arrays);
    const std::vector<eager::Tensor> inputs = AnyInputs(arrays, shape);
    Sizes kept, reduced;
    int64_t sums = 1;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis)
      (arrays.Below(2) == 0 ? kept : reduced).push_back(axis);
    for (const int64_t axis : kept) sums *= shape[axis];
    const std::vector<eager::Tensor> outputs{{arrays.Floats(2 * sums)}, {arrays.Floats(2 * sums)}};
    const bool wide = arrays.Below(3) == 0;
    return eager::ReduceFormula(arrays.executor, {TwoResults(wide), inputs, outputs},
                                arrays.Below(4) == 0 ? Op::kMax : Op::kSum, shape, kept, reduced);
  });
}

TEST_P(EagerTest, AddsAtIndicesAndScans) {
  ExpectTheReferencesBits(24, [](Arrays& arrays) {
    const Sizes shape = AnyShape(arrays);
    const int64_t axis = arrays.Below(std::ssize(shape));
    Sizes of_target = shape;
    of_target[axis] = 1 + arrays.Below(5);
    int64_t half = 0;
    eager::Tensor index{
        arrays.Made(2 * shape[axis],
                    [&] { return half++ % 2 == 0 ? arrays.Below(of_target[axis]) : 0; }),
        ops::Format::kInt64, shape, Sizes(shape.size())};
    index.strides[axis] = 1;
    const eager::Tensor source = arrays.Scattered(shape);
    RETURN_IF_ERROR(
        eager::AddAtIndices(arrays.executor, axis, arrays.Scattered(of_target), index, source));
    return eager::RunningTotals(arrays.executor, axis, false, source, arrays.Scattered(shape));
  });
}

TEST_P(EagerTest, MultipliesMatricesThatLieEitherWay) {
  ExpectTheReferencesBits(32, [](Arrays& arrays) {
    const int64_t count = arrays.OneOf({1, 1, 3});
    const int64_t rows = arrays.OneOf({1, 7, 65});
    const int64_t columns = arrays.OneOf({1, 19, 130});
    const int64_t terms = arrays.OneOf({1, 33, 270});
    const auto matrices = [&](int64_t down, int64_t across) {
      const bool turned = arrays.Below(2) == 0;
      const int64_t pitch = (turned ? down : across) + arrays.OneOf({0, 0, 3});
      const int64_t size = pitch * (turned ? across : down);
      return eager::Tensor{arrays.Floats(count * size),
                           ops::Format::kFloat32,
                           {count, down, across},
                           {size, turned ? 1 : pitch, turned ? pitch : 1}};
    };
    const eager::Tensor a = matrices(rows, terms);
    const eager::Tensor b = matrices(terms, columns);
    const float* const bias = arrays.Below(2) == 0 ? arrays.Floats(columns) : nullptr;
    return eager::MultiplyMatrices(arrays.executor, a, b, bias,
                                   arrays.Floats(count * rows * columns));
  });
}

// Any padding below the window's size, and any inputs left over, which no job's layer has.
TEST_P(EagerTest, ConvolvesWithAnyPaddingAndGroups) {
  ExpectTheReferencesBits(32, [](Arrays& arrays) {
    const auto axis = [&] {
      Axis made{.size = arrays.OneOf({1, 2, 3, 5}), .stride = arrays.OneOf({1, 1, 2, 4})};
      made.pad = arrays.Below(made.size);
      made.in = made.size + arrays.Below(7);
      made.out = (made.in + 2 * made.pad - made.size) / made.stride + 1;
      return made;
    };
    const int64_t groups = arrays.OneOf({1, 1, 3, 18});
    const Sizes channels = groups == 1 ? Sizes{1, 3, 20} : Sizes{1, 1, 2};
    const Window window{axis(), axis(), groups * arrays.OneOf(channels),
                        groups * arrays.OneOf(channels)};
    const eager::Layer layer{
        {window},
        groups,
        arrays.Below(3) == 0 ? ops::Precision::kBlock16 : ops::Precision::kFloat32,
        1 + arrays.Below(3)};
    float* const x = arrays.Floats(layer.rows * window.in_size());
    float* const y = arrays.Floats(layer.rows * window.out_size());
    float* const weights = arrays.Floats(window.weight_size() / groups);
    RETURN_IF_ERROR(eager::LayerOutput(arrays.executor, layer, x, weights,
                                       arrays.Floats(window.out_channels), y));
    RETURN_IF_ERROR(eager::LayerInputGradient(arrays.executor, layer, y, weights,
                                              arrays.Floats(layer.rows * window.in_size())));
    return eager::LayerWeightGradient(arrays.executor, layer, x, y,
                                      arrays.Floats(window.weight_size() / groups));
  });
}

SAMESUM_ON_EVERY_DEVICE(EagerTest);

TEST(CompiledFormulaTest, RefusesWhatCannotRun) {
  const auto compiles = [](bool wide, ops::Program::Instruction step, uint8_t result) {
    return eager::CompiledFormula::Of(wide, 1, {}, {&step, 1}, {&result, 1}).ok();
  };
  EXPECT_TRUE(compiles(false, {ops::Code::kGelu, 1, 0, 0, 0}, 1));
  EXPECT_FALSE(compiles(true, {ops::Code::kGelu, 1, 0, 0, 0}, 1));
  EXPECT_FALSE(compiles(false, {ops::Code::kAdd, 1, 0, 2, 0}, 1));
  EXPECT_FALSE(compiles(false, {ops::Code::kAdd, 0, 0, 0, 0}, 0));
  EXPECT_FALSE(compiles(false, {ops::Code::kAdd, 1, 0, 0, 0}, 2));
}

}  // namespace
}  // namespace samesum

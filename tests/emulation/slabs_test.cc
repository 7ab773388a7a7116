// block16's products where only a part of their factors may be packed at one time.

#include <gtest/gtest.h>

#include <array>
#include <set>

#include "kernels/cuda/device.h"
#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "tests/emulation/driver.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

struct SlabCase {
  LinearLayer layer;
  int64_t rows;
  int64_t grain;
  int64_t most_packed;
};

// y, dx, dw, and y before its activation.
std::array<std::vector<float>, 4> ProductsOf(const SlabCase& one, const Device& device,
                                             const block16::Route& route) {
  const Window& window = one.layer.window;
  Rng rng(one.rows);
  std::vector<DeviceArray> arrays;
  const auto place = [&](const std::vector<float>& values) {
    float* const there = arrays.emplace_back(OrDie(device.Allocate(std::ssize(values)))).get();
    device.Upload(std::ssize(values), there, [&](float* host) { std::ranges::copy(values, host); });
    return there;
  };
  std::array results = {
      rng.Mixed(one.rows * window.out_size(), 3), rng.Mixed(one.rows * window.in_size(), 3),
      rng.Mixed(window.weight_size(), 3), rng.Mixed(one.rows * window.out_size(), 3)};
  for (int64_t pixel = 2; pixel < one.rows * window.out_pixels(); pixel += rng.Between(1, 9)) {
    std::fill_n(&results[0][pixel * window.out_channels], window.out_channels, 0.0F);
  }
  const float* const dy = place(results[0]);
  const float* const x = place(results[1]);
  const std::array out = {place(results[0]), place(results[1]), place(results[2]),
                          place(results[3])};
  const std::unique_ptr<block16::Products> products = OrDie(route.prepare(one.layer));
  products->SetWeights(place(results[2]), {});
  const Activation relu = Activation::Of(Relu());
  products->ForwardWith(
      x, {place(rng.Mixed(window.out_channels)), relu, nullptr, out[3]},
      View::Dense(out[0], Element::kFloat32, one.rows, window.out_pixels(), window.out_channels),
      {});
  products->InputGradientWith(dy, {nullptr, relu, x},
                              View::Dense(out[1], Element::kFloat32, one.rows,
                                          window.h.in * window.w.in, window.in_channels),
                              {});
  products->ParameterGradients(one.rows, one.grain, x, dy, {}, out[2], nullptr);
  for (int i = 0; i < 4; ++i) device.Download(std::ssize(results[i]), out[i], results[i].data());
  EXPECT_OK(device.Wait());
  return results;
}

TEST(GpuSlabsTest, NoCutChangesABit) {
  const FloatMode mode;
  const Device& plain = *CpuDevices().back();
  std::set<std::string> seen;
  int searches = 0;
  emulation::WatchLaunches([&](const std::string& name, const void* arguments) {
    if (name == "FindIdle") ++searches;
    if (name != "PackedByTensorCores") return;
    const auto& in = *static_cast<const cuda::PackedContraction*>(arguments);
    if (in.first_piece > 0) seen.insert(in.a.stride == in.b.stride ? "terms" : "weights' terms");
    if (in.first_piece > 0 && in.result.depth > 0) seen.insert("terms with a stack");
    if (in.result.stride > in.result.columns)
      seen.insert(in.result.chains.pieces > 1 ? "columns in pieces" : "columns");
  });
  for (const SlabCase& one :
       std::vector<SlabCase>{{{{{}, {}, 20, 150}}, 9, 16, 2500},
                             {{{{}, {}, 1300, 3}, /*transposed=*/true}, 3, 1, 12000},
                             {{{{}, {}, 700, 2}}, 2, 2, 1000},
                             {{{{}, {}, 3, 5}}, 70, 1, 12000},
                             // Each grain has five chains, and so three empty ones.
                             {{{{1030, 1030}, {}, 3, 2}, /*transposed=*/true}, 2, 1, 3500},
                             {{{{12, 12, 3, 1, 1}, {9, 5, 3, 2, 1}, 2, 11}}, 5, 8, 4000}}) {
    SCOPED_TRACE(one.most_packed);
    const auto device =
        OrDie(cuda::NewDevice(static_cast<cuda::Context&>(*OrDie(Gpu::Open(1))), one.most_packed));
    searches = 0;
    const auto actual = ProductsOf(one, *device, device->Block16Routes()[0]);
    const auto expected = ProductsOf(one, plain, plain.Block16Routes()[0]);
    for (int i = 0; i < 4; ++i) EXPECT_TRUE(SameBits(actual[i], expected[i])) << i;
    // Half as many flags fit as packed values.
    EXPECT_EQ(searches == 1, one.rows * one.layer.window.out_pixels() <= one.most_packed / 2);
  }
  emulation::WatchLaunches({});
  EXPECT_THAT(seen, ::testing::UnorderedElementsAre("terms", "weights' terms", "terms with a stack",
                                                    "columns", "columns in pieces"));
}

}  // namespace
}  // namespace samesum

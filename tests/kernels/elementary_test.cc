#include "tests/kernels/oracle.h"
#include "tests/support/devices.h"
#include "tests/support/operators.h"

namespace samesum {
namespace {

class ElementaryTest : public DeviceTest {
 protected:
  static std::vector<float> Apply(const char* function, const std::vector<float>& x) {
    return RunOnLine(bare_device(), function, x).output;
  }
};

TEST_P(ElementaryTest, RoundsCorrectlyOnASampleOfAllInputs) {
  std::vector<float> x = Rng(1).Mixed(100'000, 6);
  for (uint64_t bits = 0; bits < uint64_t{1} << 32; bits += 20'011) {
    x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  }
  for (const Oracle& oracle : kOracles) {
    std::vector<float> expected(x.size());
    std::ranges::transform(x, expected.begin(), oracle);
    EXPECT_TRUE(SameBits(Apply(oracle.name, x), expected)) << oracle.name;
  }
}

TEST_P(ElementaryTest, RoundsCorrectlyAtTheEdgesAndWhereBinary64RoundsTwice) {
  std::vector<float> x = {0, -0.0F, kInf, -kInf, kNan};
  for (const uint32_t bits :
       {0x3C413D3AU, 0x41178FEBU, 0x4C5D65A5U, 0x65D890D3U, 0x6F31A8ECU, 0x35400003U, 0x3710001BU,
        0x3EFD81ADU, 0x41078FEBU, 0xB53FFFFDU, 0xB70FFFE5U, 0xBB0EC8C4U}) {
    x.push_back(std::bit_cast<float>(bits));
  }
  // Where exp overflows, turns subnormal and vanishes, and where the methods change.
  for (const float edge : {88.72284F, -87.33655F, -103.97208F, 1.0F, -1.0F, 0x1p-24F, 0x1p-25F,
                           -0x1p-25F, 0x1p53F, 0x1p-126F, 0x1p-145F, 0x1.fffffp127F, 1.4142135F}) {
    for (int ulps = -7; ulps <= 7; ++ulps) {
      x.push_back(std::bit_cast<float>(std::bit_cast<int32_t>(edge) + ulps));
    }
  }
  for (const Oracle& oracle : kOracles) {
    // One at a time, so that no neighbour sends the whole vector down the scalar path.
    for (const float value : x) {
      EXPECT_TRUE(SameBits(Apply(oracle.name, {value}), {oracle.Exact(value)}))
          << oracle.name << " of " << std::hexfloat << value;
    }
  }
  EXPECT_EQ(Apply("log", {std::bit_cast<float>(0x41178FEBU)})[0], 0x1.1fcbcep+1F);
  EXPECT_EQ(Apply("log1p", {std::bit_cast<float>(0x3EFD81ADU)})[0], 0x1.9bddc2p-2F);
}

SAMESUM_ON_EVERY_DEVICE(ElementaryTest);

}  // namespace
}  // namespace samesum

#include "ops/selftest.h"

#include <gmock/gmock.h>

#include "tests/support/devices.h"
#include "tests/support/values.h"

namespace samesum {
namespace {

class SelfTestTest : public DeviceTest {};

TEST_P(SelfTestTest, EveryKernelGivesItsKnownAnswer) {
  std::vector<KernelCheck> checks = OrDie(CheckKernels(bare_device()));
  EXPECT_OK(VerdictOn(checks, bare_device()));
  checks[3].digest ^= 1;
  EXPECT_THAT(ErrorOf(VerdictOn(checks, bare_device())),
              ::testing::EndsWith(": " + checks[3].kernel));
}

SAMESUM_ON_EVERY_DEVICE(SelfTestTest);

}  // namespace
}  // namespace samesum

#ifndef SAMESUM_TESTS_SUPPORT_DEVICES_H_
#define SAMESUM_TESTS_SUPPORT_DEVICES_H_

#include <gtest/gtest.h>

#include "kernels/float_mode.h"
#include "kernels/isa.h"

namespace samesum {

// Runs a suite once on each device that this machine has.
class DeviceTest : public ::testing::TestWithParam<const Device*> {
 protected:
  static const Device& device() { return *GetParam(); }
  static const Device& plain() { return *CpuDevices().back(); }

 private:
  FloatMode mode_;
};

}  // namespace samesum

#define SAMESUM_ON_EVERY_DEVICE(suite)                                   \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(CpuDevices()), \
                           [](const auto& test) { return test.param->name(); })

#endif  // SAMESUM_TESTS_SUPPORT_DEVICES_H_

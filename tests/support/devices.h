#ifndef SAMESUM_TESTS_SUPPORT_DEVICES_H_
#define SAMESUM_TESTS_SUPPORT_DEVICES_H_

#include <gtest/gtest.h>

#include <vector>

#include "kernels/float_mode.h"
#include "kernels/isa.h"
#include "tests/support/mirrored_device.h"

namespace samesum {

// Runs a suite once on each device that this machine has, or with SAMESUM_TEST_GPU, on its first
// GPU.
class DeviceTest : public ::testing::TestWithParam<const Device*> {
 public:
  static std::vector<const Device*> Devices() {
    return TestsGpus() ? std::vector{OrDie(OrDie(Gpu::Open(0))->device())} : CpuDevices();
  }

 protected:
  // Its kernels take host arrays.
  static const Device& device() {
    if (!TestsGpus()) return bare_device();
    static const MirroredDevice mirrored(bare_device());
    return mirrored;
  }

  static const Device& bare_device() { return *GetParam(); }
  static const Device& plain() { return *CpuDevices().back(); }

 private:
  FloatMode mode_;
};

#define SAMESUM_ON_EVERY_DEVICE(suite)                                            \
  INSTANTIATE_TEST_SUITE_P(On, suite, ::testing::ValuesIn(DeviceTest::Devices()), \
                           [](const auto& test) { return test.param->name(); })

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_DEVICES_H_

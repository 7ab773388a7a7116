#ifndef SAMESUM_TESTS_SUPPORT_MIRRORED_DEVICE_H_
#define SAMESUM_TESTS_SUPPORT_MIRRORED_DEVICE_H_

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/host_device.h"
#include "tests/support/mirror.h"

namespace samesum {

// A GPU's own kernels on host memory. Each call is complete when it returns.
class MirroredDevice final : public Device {
 public:
  explicit MirroredDevice(const Device& gpu) : gpu_(gpu) {}

  std::string name() const override { return gpu_.name(); }
  int64_t working_set_bytes() const override { return gpu_.working_set_bytes(); }
  Target target() const override { return Target::kReference; }
  Place place() const override { return {}; }
  absl::Status Wait() const override { return gpu_.Wait(); }
  absl::StatusOr<DeviceArray> Allocate(int64_t n) const override { return AllocateOnHost(n); }
  void Upload(int64_t /*n*/, float* x, absl::FunctionRef<void(float*)> fill) const override {
    fill(x);
  }
  void UploadAhead(int64_t /*n*/, float* x, absl::FunctionRef<void(float*)> fill) const override {
    fill(x);
  }
  void Download(int64_t n, const float* x, float* host) const override { Copy(n, x, host); }

  void Copy(int64_t n, const float* x, float* y) const override {
    const Call on(gpu_, {{x, n}, {y, n}});
    gpu_.Copy(n, on(x), on(y));
  }

  void Tree(int64_t n, const float* x, float* sum) const override {
    const Call on(gpu_, {{x, n}, {sum, 1}});
    gpu_.Tree(n, on(x), on(sum));
  }

  void Fold(std::span<const Addend> addends, Range elements, float* sum) const override {
    std::vector<Mirror::Array> arrays = {{sum, elements.end}};
    for (const Addend& addend : addends) arrays.emplace_back(addend.values, elements.end);
    const Call on(gpu_, arrays);
    std::vector<Addend> there(addends.begin(), addends.end());
    for (Addend& addend : there) addend.values = on(addend.values);
    gpu_.Fold(there, elements, on(sum));
  }

  absl::StatusOr<std::unique_ptr<Linear>> PrepareLinear(const Window& window,
                                                        bool input_gradient) const override {
    return std::make_unique<MirroredLinear>(gpu_, window,
                                            OrDie(gpu_.PrepareLinear(window, input_gradient)));
  }

  void Divide(int64_t n, float divisor, float* x) const override {
    const Call on(gpu_, {{x, n}});
    gpu_.Divide(n, divisor, on(x));
  }

  void Multiply(int64_t n, float factor, float* x) const override {
    const Call on(gpu_, {{x, n}});
    gpu_.Multiply(n, factor, on(x));
  }

  // It keeps pointers from call to call, so its tests use the GPU's own memory.
  absl::StatusOr<std::unique_ptr<Updater>> NewUpdater(std::vector<UpdatedArray> /*arrays*/,
                                                      Team& /*team*/) const override {
    return absl::UnimplementedError("use bare_device()");
  }

  void Check(int64_t n, float* x, NonFinite& host_counts) const override {
    const Call on(gpu_, {{x, n}});
    gpu_.Check(n, on(x), host_counts);
  }

  void DigestBlocks(int64_t n, const float* x, uint64_t* host_digests) const override {
    const Call on(gpu_, {{x, n}});
    gpu_.DigestBlocks(n, on(x), host_digests);
  }

  void RandomBlocks(const RandomAddress& address, uint64_t first, int64_t n,
                    PhiloxBlock* blocks) const override {
    const Call on(gpu_, {{blocks, n}});
    gpu_.RandomBlocks(address, first, n, on(blocks));
  }

 private:
  class Call : public Mirror {
   public:
    Call(const Device& gpu, std::vector<Array> arrays)
        : Mirror(gpu.place(), std::move(arrays)), device_(gpu) {}
    ~Call() { SAMESUM_CHECK(device_.Wait().ok()); }

   private:
    const Device& device_;
  };

  class MirroredLinear final : public Linear {
   public:
    MirroredLinear(const Device& gpu, const Window& window, std::unique_ptr<Linear> linear)
        : gpu_(gpu),
          w_(window),
          linear_(std::move(linear)),
          weights_(OrDie(gpu.Allocate(window.weight_size()))) {}

    void SetWeights(const float* weights, Share share) override {
      gpu_.Upload(w_.weight_size(), weights_.get(),
                  [&](float* host) { std::copy_n(weights, w_.weight_size(), host); });
      linear_->SetWeights(weights_.get(), share);
    }

    void ActAsIfLarge() override { linear_->ActAsIfLarge(); }

    void Forward(int64_t rows, const float* x, const float* bias, float* y) const override {
      const Call on(gpu_,
                    {{x, rows * w_.in_size()}, {bias, w_.out_channels}, {y, rows * w_.out_size()}});
      linear_->Forward(rows, on(x), on(bias), on(y));
    }

    void InputGradient(int64_t rows, const float* dy, float* dx) const override {
      const Call on(gpu_, {{dx, rows * w_.in_size()}, {dy, rows * w_.out_size()}});
      linear_->InputGradient(rows, on(dy), on(dx));
    }

    void ParameterGradients(int64_t rows, int64_t grain, const float* x, const float* dy,
                            Share share, float* dw, float* db) const override {
      const Call on(gpu_, {{x, rows * w_.in_size()},
                           {dy, rows * w_.out_size()},
                           {dw, w_.weight_size()},
                           {db, w_.out_channels}});
      linear_->ParameterGradients(rows, grain, on(x), on(dy), share, on(dw), on(db));
    }

   private:
    const Device& gpu_;
    const Window w_;
    const std::unique_ptr<Linear> linear_;
    const DeviceArray weights_;
  };

  const Device& gpu_;
};

}  // namespace samesum

#endif  // SAMESUM_TESTS_SUPPORT_MIRRORED_DEVICE_H_

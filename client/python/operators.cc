// The operators of eager/, for samesum.torch.portable.

#include <nanobind/stl/array.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <tuple>
#include <utility>

#include "binding.h"
#include "eager/attention.h"
#include "eager/formulas.h"
#include "eager/lines.h"
#include "eager/products.h"
#include "kernels/isa.h"

// A tensor comes as (address, format, shape, strides).
template <>
struct nanobind::detail::type_caster<samesum::eager::Tensor> {
  using Parts = std::tuple<samesum::Address, uint8_t, samesum::eager::Sizes, samesum::eager::Sizes>;
  NB_TYPE_CASTER(samesum::eager::Tensor, const_name("tuple"))

  // NOLINTNEXTLINE(readability-identifier-naming,bugprone-exception-escape)
  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    Parts parts;
    if (!try_cast(source, parts)) return false;
    auto& [address, format, shape, strides] = parts;
    value = {samesum::At(address), samesum::ops::Format{format}, std::move(shape),
             std::move(strides)};
    return true;
  }
};

namespace samesum {
namespace {

using eager::Executor;
using eager::Sizes;
using eager::Tensor;
using Tensors = std::vector<Tensor>;

template <typename T>
T Checked(absl::StatusOr<T> result) {
  Check(result.status());
  return *std::move(result);
}

// An executor with the threads or the stream that its calls get.
struct Kernels {
  void Run(absl::FunctionRef<absl::Status()> work) const {
    absl::Status status;
    {
      const nb::gil_scoped_release release;
      status = executor->Run(resources, work);
    }
    Check(status);
  }

  Executor* executor;
  eager::Resources resources;
};

void BindExecutor(nb::module_& module) {
  nb::class_<Executor>(module, "Executor")
      .def_static("of_processor",
                  [](const std::string& isa, Address parallel) {
                    return Checked(
                        Executor::Open(*Checked(FindCpuDevice(isa)),
                                       At<std::remove_pointer_t<eager::ParallelRegion>>(parallel)));
                  })
      .def_static(
          "of_gpu",
          [](int index) {
            return Checked(Executor::Open(*Checked(Checked(Gpu::Open(index))->device()), nullptr));
          })
      .def_prop_ro("name", [](const Executor& executor) { return executor.device().name(); })
      .def(
          "on",
          [](Executor& executor, int threads, Address stream) {
            return Kernels{&executor, {threads, At<CUstream_st>(stream)}};
          },
          nb::keep_alive<0, 1>());
}

void BindFormulas(nb::module_& module, nb::class_<Kernels>& kernels) {
#define SAMESUM_NAME(name, ...) #name,
  module.attr("instructions") = std::vector<std::string>{SAMESUM_INSTRUCTIONS(SAMESUM_NAME)};
#undef SAMESUM_NAME
  module.attr("registers") = ops::Program::kRegisters;
  using eager::CompiledFormula;
  nb::class_<CompiledFormula>(module, "Formula")
      .def(nb::new_([](bool wide, int inputs, std::vector<double> constants,
                       const std::vector<std::array<uint8_t, 5>>& steps,
                       const std::vector<uint8_t>& results) {
        std::vector<ops::Program::Instruction> instructions;
        instructions.reserve(steps.size());
        for (const auto& [code, to, a, b, c] : steps)
          instructions.push_back({ops::Code{code}, to, a, b, c});
        return Checked(
            CompiledFormula::Of(wide, inputs, std::move(constants), instructions, results));
      }));
  kernels
      .def("store",
           [](const Kernels& on, const CompiledFormula& formula, const Tensors& inputs,
              const Tensors& outputs) {
             on.Run([&] { return eager::StoreFormula(*on.executor, {formula, inputs, outputs}); });
           })
      .def("reduce",
           [](const Kernels& on, const CompiledFormula& formula, const Tensors& inputs,
              const Tensors& outputs, uint8_t op, const Sizes& shape, const Sizes& kept,
              const Sizes& reduced) {
             on.Run([&] {
               return eager::ReduceFormula(*on.executor, {formula, inputs, outputs}, Op{op}, shape,
                                           kept, reduced);
             });
           })
      .def("draw",
           [](const Kernels& on, uint64_t key, int64_t n, Address blocks) {
             on.Run([&] {
               eager::DrawRandomBlocks(*on.executor, key, n, At<PhiloxBlock>(blocks));
               return absl::OkStatus();
             });
           })
      .def("add_at_indices",
           [](const Kernels& on, int64_t axis, const Tensor& target, const Tensor& index,
              const Tensor& source) {
             on.Run([&] { return eager::AddAtIndices(*on.executor, axis, target, index, source); });
           })
      .def("running_totals",
           [](const Kernels& on, int64_t axis, bool multiplies, const Tensor& x, const Tensor& y) {
             on.Run([&] { return eager::RunningTotals(*on.executor, axis, multiplies, x, y); });
           });
}

void BindProducts(nb::module_& module, nb::class_<Kernels>& kernels) {
  using eager::Layer;
  using AxisParts = std::array<int64_t, 5>;
  nb::class_<Layer>(module, "Layer")
      .def(nb::new_([](int64_t rows, AxisParts h, AxisParts w, int64_t ins, int64_t outs,
                       int64_t groups, bool transposed, bool block16) {
        const auto axis = [](const AxisParts& parts) { return std::make_from_tuple<Axis>(parts); };
        return Layer{{{axis(h), axis(w), ins, outs}, transposed},
                     groups,
                     block16 ? ops::Precision::kBlock16 : ops::Precision::kFloat32,
                     rows};
      }));
  kernels
      .def("multiply",
           [](const Kernels& on, const Tensor& a, const Tensor& b, Address bias, Address c) {
             on.Run([&] {
               return eager::MultiplyMatrices(*on.executor, a, b, At<float>(bias), At<float>(c));
             });
           })
      .def("transpose",
           [](const Kernels& on, int64_t count, int64_t rows, int64_t columns, Address from,
              Address to) {
             on.Run([&] {
               eager::Transpose(*on.executor, count, rows, columns, At<float>(from), At<float>(to));
               return absl::OkStatus();
             });
           })
      .def("layer_output",
           [](const Kernels& on, const Layer& layer, Address x, Address weights, Address bias,
              Address y) {
             on.Run([&] {
               return eager::LayerOutput(*on.executor, layer, At<float>(x), At<float>(weights),
                                         At<float>(bias), At<float>(y));
             });
           })
      .def("layer_input_gradient",
           [](const Kernels& on, const Layer& layer, Address dy, Address weights, Address dx) {
             on.Run([&] {
               return eager::LayerInputGradient(*on.executor, layer, At<float>(dy),
                                                At<float>(weights), At<float>(dx));
             });
           })
      .def("layer_weight_gradient",
           [](const Kernels& on, const Layer& layer, Address x, Address dy, Address dw) {
             on.Run([&] {
               return eager::LayerWeightGradient(*on.executor, layer, At<float>(x), At<float>(dy),
                                                 At<float>(dw));
             });
           });
}

void BindAttention(nb::module_& module, nb::class_<Kernels>& kernels) {
  using eager::AttentionCall;
  nb::class_<AttentionCall>(module, "Attention")
      .def(nb::new_([](const Tensor& q, const Tensor& k, const Tensor& v, const Tensor& y,
                       Address saved, bool causal, double scale, double dropout, uint64_t key) {
        return AttentionCall{q, k, v, y, At<float>(saved), causal, scale, dropout, key};
      }));
  kernels
      .def("attend",
           [](const Kernels& on, const AttentionCall& call) {
             on.Run([&] { return eager::Attend(*on.executor, call); });
           })
      .def("attention_gradients", [](const Kernels& on, const AttentionCall& call, const Tensor& dy,
                                     const Tensor& dq, const Tensor& dk, const Tensor& dv) {
        on.Run([&] { return eager::AttentionGradients(*on.executor, call, dy, dq, dk, dv); });
      });
}

}  // namespace

void BindOperators(nb::module_& module) {
  nb::class_<Kernels> kernels(module, "Kernels");
  BindExecutor(module);
  BindFormulas(module, kernels);
  BindProducts(module, kernels);
  BindAttention(module, kernels);
}

}  // namespace samesum

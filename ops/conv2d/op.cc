#include <cstdint>
#include <memory>
#include <utility>

#include "ops/linear_operator.h"
#include "ops/windows.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeConv2d(const Request& request) {
  if (request.settings.Has("groups") && request.settings.Int("groups") != 1)
    return FindDefinition("grouped_conv")->make(request);
  ASSIGN_OR_RETURN(const int64_t filters, request.Count("filters"));
  request.settings.SetDefault("stride", Shape{1, 1});
  ASSIGN_OR_RETURN(Window window, SlideOver(request, "kernel", 0));
  window.out_channels = filters;
  ASSIGN_OR_RETURN(Signature signature,
                   LinearSignature(request, window, ImageOf(window).shape,
                                   {window.h.size, window.w.size, window.in_channels, filters}));
  return std::make_shared<LinearOperator>(std::move(signature), window, request.precision);
}

}  // namespace

SAMESUM_OPERATORS(conv2d) {
  return {
      {.name = "conv2d",
       .make = MakeConv2d,
       .cases = {{{{{5, 6, 3}}}, {{"filters", 7}, {"kernel", Shape{3, 2}}, {"padding", "same"}}},
                 {{{{7, 5, 2}}},
                  {{"filters", 18},
                   {"kernel", Shape{3, 3}},
                   {"stride", Shape{2, 1}},
                   {"bias", false}}}}}};
}

}  // namespace samesum::ops

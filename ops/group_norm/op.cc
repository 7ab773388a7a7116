#include <cstdint>
#include <memory>
#include <utility>

#include "ops/group_norm/channel_norm.h"
#include "ops/group_norm/kernels.h"

namespace samesum::ops {
namespace {

absl::StatusOr<OperatorPointer> MakeGroupNorm(const Request& request) {
  ASSIGN_OR_RETURN(Signature signature, NormSignature(request));
  ASSIGN_OR_RETURN(const int64_t groups, request.Count("groups"));
  const int64_t channels = signature.output.channels();
  if (channels % groups != 0)
    return Invalid("%s.groups: %d do not divide the %d channels", request.path, groups, channels);
  return std::make_shared<ChannelNorm>(std::move(signature), channels / groups,
                                       request.settings.Number("epsilon"));
}

}  // namespace

SAMESUM_OPERATORS(group_norm) {
  return {{.name = "group_norm",
           .make = MakeGroupNorm,
           .cases = {{{{{2, 3, 21}}}, {{"groups", 3}}},
                     {{{{263, 6}}}, {{"groups", 2}}, /*large=*/true},
                     {{{{2, 275}}}, {{"groups", 55}}, /*large=*/true}},
           .known_answers = {{"group_norm", nullptr, 0x36af0f69fbc17b8e}}}};
}

}  // namespace samesum::ops

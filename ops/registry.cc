#include "ops/registry.h"

#include <algorithm>
#include <string_view>
#include <vector>

namespace samesum::ops {

#define SAMESUM_FOLDER(folder) SAMESUM_OPERATORS(folder);
#include "operator_folders.inc"
#undef SAMESUM_FOLDER

const std::vector<Definition>& Definitions() {
  static const auto& all = *[] {
    auto* const list = new std::vector<Definition>;
#define SAMESUM_FOLDER(folder) \
  std::ranges::move(DefinitionsIn_##folder(), std::back_inserter(*list));
#include "operator_folders.inc"
#undef SAMESUM_FOLDER
    return list;
  }();
  return all;
}

const Definition* FindDefinition(std::string_view name) {
  const auto found = std::ranges::find(Definitions(), name, &Definition::name);
  return found != Definitions().end() ? &*found : nullptr;
}

}  // namespace samesum::ops

#include "formats/runs/final_digests.h"

#include <nlohmann/json.hpp>

#include "formats/runs/ledger.h"

namespace samesum {

absl::StatusOr<std::optional<FinalDigests>> FinalDigests::Read(const RunFiles& run) {
  const absl::StatusOr<Bytes> text = MapFile(run.final_digests());
  if (absl::IsNotFound(text.status())) return std::nullopt;
  RETURN_IF_ERROR(text.status());
  ASSIGN_OR_RETURN(const std::string chain, LastChainIn(run.ledger()));
  try {
    const nlohmann::json json = nlohmann::json::parse(text->view());
    if (json.at("chain").get<std::string>() != chain) return std::nullopt;
    return FinalDigests{json.at("weights").get<std::map<std::string, std::string>>()};
  } catch (const nlohmann::json::exception&) {
    return absl::DataLossError(run.final_digests().string() + ": is damaged");
  }
}

std::vector<StepDifference::Field> FinalDigests::Beside(const FinalDigests& other) const {
  std::map<std::string, std::string> names = by_tensor;
  names.insert(other.by_tensor.begin(), other.by_tensor.end());
  std::vector<StepDifference::Field> fields;
  for (const auto& [name, unused] : names) {
    const auto digest = [&name = name](const FinalDigests& of) -> std::string {
      return of.by_tensor.contains(name) ? of.by_tensor.at(name) : StepDifference::kAbsent;
    };
    fields.push_back({"final value of " + name, digest(*this), digest(other), true});
  }
  return fields;
}

}  // namespace samesum

// All operators. This one list drives the graph, the self-test, `check-grads` and the tests.

#ifndef SAMESUM_OPS_REGISTRY_H_
#define SAMESUM_OPS_REGISTRY_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "kernels/trial.h"
#include "ops/operator.h"
#include "ops/request.h"
#include "ops/tokens.h"

namespace samesum::ops {

// An input of a test case, and what it is filled with.
struct CaseInput {
  enum Fill : uint8_t {
    kMixed,
    kPositive,
    kShare,    // From 0 to 1.
    kClasses,  // Floats that are whole numbers below `limit`.
    kTokens,   // Likewise, as integers.
    kTargets,  // The same, of which some are not counted.
    kTexts,    // Packed texts and padding. See kTextBounds.
  };

  Shape shape;
  Fill fill = kMixed;
  int64_t limit = 0;
};

struct Case {
  std::vector<CaseInput> inputs;
  Settings settings;
  // For the paths that only large sizes take. The self-test leaves it out.
  bool large = false;
};

struct Definition {
  // As a job's layer or loss is called.
  const char* name;
  absl::StatusOr<OperatorPointer> (*make)(const Request&);
  // Each device must give the reference's bits on them, and the reference the binary64 twin's
  // values and slopes.
  std::vector<Case> cases;
  // For the self-test. One without a function runs the cases, and has the operator's name.
  std::vector<KnownAnswer> known_answers;
  // In a model of tokens, it gets the bounds of the texts as its last input.
  bool follows_texts = false;
};

// Starts the function with which a folder's op.cc lists its operators.
#define SAMESUM_OPERATORS(folder) std::vector<Definition> DefinitionsIn_##folder()

// In the order of their folders.
const std::vector<Definition>& Definitions();

// Null if there is none.
const Definition* FindDefinition(std::string_view name);

}  // namespace samesum::ops

#endif  // SAMESUM_OPS_REGISTRY_H_

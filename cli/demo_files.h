#ifndef SAMESUM_CLI_DEMO_FILES_H_
#define SAMESUM_CLI_DEMO_FILES_H_

#include <string_view>

#include "formats/file.h"

namespace samesum {

inline constexpr int kDemoTuningSteps = 500;

// Writes two jobs for a tiny GPT-2 whose tokens are letters, and their texts: `base.json` learns
// from fables, and `tune.json` from sentences about sums. `prompt.npy` holds `prompt`.
absl::Status WriteDemoFiles(const Path& folder, std::string_view prompt);

}  // namespace samesum

#endif  // SAMESUM_CLI_DEMO_FILES_H_

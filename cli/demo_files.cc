#include "cli/demo_files.h"

#include <absl/strings/str_split.h>

#include "formats/arrays/npy.h"
#include "kernels/philox.h"

namespace samesum {
namespace {

// A sentence takes one choice from each part.
using Grammar = std::initializer_list<const char*>;

const Grammar kFables = {"the ",
                         "old |sly |small |hungry ",
                         "fox |owl |hare |wolf ",
                         "sees |follows |greets |fears ",
                         "a ",
                         "crow |frog |mouse |goat ",
                         "by the river|in the wood|under the moon",
                         ". "};
const Grammar kSums = {"the ",
                       "first |second |third |last ",
                       "worker |thread |process ",
                       "adds |sends |checks ",
                       "its ",
                       "gradient |grain |sum ",
                       "in one order|to the same bits|in a fixed tree",
                       ". "};

std::string TextOf(const Grammar& grammar) {
  constexpr size_t kLetters = 200'000;
  std::string text;
  for (uint32_t draw = 0; text.size() < kLetters;) {
    for (const char* part : grammar) {
      const std::vector<std::string> choices = absl::StrSplit(part, '|');
      text += choices[Philox({draw++}, {})[0] % choices.size()];
    }
  }
  return text;
}

absl::Status WriteText(const Path& path, std::string text) {
  return WriteFile(path, std::array{Bytes::Own(std::move(text))});
}

absl::Status WriteLetters(const Path& path, std::string text, Shape shape) {
  shape.push_back(std::ssize(text));
  return WriteNpy(path, {v1::U8, shape, Bytes::Own(std::move(text))});
}

}  // namespace

absl::Status WriteDemoFiles(const Path& folder, std::string_view prompt) {
  RETURN_IF_ERROR(WriteText(folder / "config.json", R"({
  "model_type": "gpt2", "vocab_size": 128, "n_positions": 128, "n_embd": 64, "n_layer": 2, "n_head": 4
}
)"));
  for (const auto& [name, grammar] : {std::pair{"base", kFables}, std::pair{"tune", kSums}}) {
    RETURN_IF_ERROR(WriteLetters(folder / absl::StrFormat("%s.npy", name), TextOf(grammar), {}));
    RETURN_IF_ERROR(WriteText(folder / absl::StrFormat("%s.json", name), absl::StrFormat(R"({
  "model": {"config": "config.json", "dropout": 0},
  "optimizer": {"adamw": {"learning_rate": 0.003}, "clip_norm": 1},
  "batch_size": 6,
  "grain": 1,
  "data": {"tokens": "%s.npy", "shuffle": true}
}
)",
                                                                                         name)));
  }
  return WriteLetters(folder / "prompt.npy", std::string(prompt), {1});
}

}  // namespace samesum

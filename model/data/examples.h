// Rows of data, checked against a model, and the batches that steps take from them.

#ifndef SAMESUM_MODEL_DATA_EXAMPLES_H_
#define SAMESUM_MODEL_DATA_EXAMPLES_H_

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "formats/tensor.h"
#include "model/graph/graph.h"

namespace samesum {

// `inputs` must hold at least one row of the model's input. Axes of size 1 may be missing or extra,
// and either side may be flat. Tokens must be in the vocabulary.
absl::Status CheckInputs(const Graph& graph, const Tensor& inputs);

// Of one row's outputs, for inputs that passed that check. The padding of a short row has none.
Shape OutputShapeFor(const Graph& graph, const Tensor& inputs);

// Returns the targets as the loss reads them. Classes may come as whole numbers of any type, as a
// column, or one-hot.
absl::StatusOr<Tensor> CheckTargets(const Graph& graph, const Tensor& targets, int64_t rows);

// What a pass takes of a batch. The texts are the bounds that ops/tokens.h describes, and the
// weights those of the tokens' losses.
enum class Side : uint8_t { kInputs, kTargets, kTexts, kWeights };
inline constexpr int kSides = 4;
int64_t RowSize(const Graph& graph, Side side);
bool HasFloats(const Graph& graph, Side side);

enum class DataSet : uint8_t { kTraining, kTest };

struct Examples {
  // Both checks, with an error that starts with the name of the side at fault.
  static absl::StatusOr<Examples> Check(const Graph& graph, const Tensor& inputs,
                                        const std::string& inputs_name, const Tensor& targets,
                                        const std::string& targets_name);

  // The same for the tensors "inputs", "targets", and perhaps "segments" and "weights", of a
  // submitted step.
  static absl::StatusOr<Examples> CheckSubmitted(const Graph& graph, const Tensors& batch);

  int64_t rows() const { return inputs.shape[0]; }

  // The ledger's digest of a submitted batch.
  uint64_t Digest() const;

  Tensor inputs;
  std::optional<Tensor> targets;
  std::optional<Tensor> segments;
  std::optional<Tensor> token_weights;
  // Only if those lie in a file that may change: fails if some of their bytes have. Thread-safe.
  std::function<absl::Status(std::string_view)> check_intact;
};

// Some rows of `examples`: those at the `positions` of `order`, or without one, of the file.
struct Batch {
  static Batch All(const Examples& examples) { return {&examples, {0, examples.rows()}}; }

  int64_t rows() const { return positions.size(); }

  int64_t RowOfData(int64_t row) const {
    return order.empty() ? positions.begin + row : order[positions.begin + row];
  }

  Range RowsOf(Range grains, int64_t grain) const {
    return {grains.begin * grain, std::min(grains.end * grain, rows())};
  }

  // Writes one side of `rows` of this batch. Integers are written by their bits.
  void Gather(const Graph& graph, Side side, Range rows, float* out) const;
  // Where the inputs or the targets lie, or null unless they follow each other as aligned floats.
  const float* InPlace(Side side, Range rows) const;
  // What the sum of the rows' losses is divided by: their number, or that of the counted tokens,
  // but at least 1.
  float Divisor(const Graph& graph) const;

  // Asks the examples' check_intact, which they must have, about those rows.
  absl::Status CheckIntact(Range rows) const;

  const Examples* examples = nullptr;
  Range positions;
  std::span<const int64_t> order;

  // Rows that are on the device already.
  struct Arrived {
    Range rows;
    std::array<const float*, kSides> sides{};  // Null for those that have not.
  } arrived;
};

// Says which rows each step takes. It keeps the order of two epochs.
class Sampler {
 public:
  Sampler(const v1::Job& job, Examples examples);

  // Steps count from 1. The batch is valid until a call for a step two epochs away.
  Batch BatchOf(int64_t step);

  const Examples& examples() const { return examples_; }

 private:
  const Examples examples_;
  const uint64_t seed_;
  const int64_t batch_size_;
  const bool shuffle_;
  struct Order {
    int64_t epoch = -1;
    std::vector<int64_t> rows;
  };
  std::array<Order, 2> orders_;
};

}  // namespace samesum

#endif  // SAMESUM_MODEL_DATA_EXAMPLES_H_

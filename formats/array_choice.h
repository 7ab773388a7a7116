#ifndef SAMESUM_FORMATS_ARRAY_CHOICE_H_
#define SAMESUM_FORMATS_ARRAY_CHOICE_H_

#include <optional>
#include <string>
#include <vector>

namespace samesum {

// Which array to take from a file that holds several. Each kind of file reads what applies to it.
struct ArrayChoice {
  // The labels of a CIFAR-10 file and the target columns of a table, in place of the rest.
  bool targets = false;
  // In an .npz or safetensors file. Not needed if there is only one.
  std::string key;
  // By their names in a table's header. Without input_columns, the inputs are all the others.
  std::vector<std::string> input_columns;
  std::vector<std::string> target_columns;
  std::vector<std::string> ignore_columns;
  // Whether a table has a header. By default its first rows decide.
  std::optional<bool> header;
  // Whether the table must have the ignored columns.
  bool has_ignored = false;
  // If set, gets the names of the columns that were taken.
  std::vector<std::string>* taken = nullptr;
  // If set and empty, gets what is odd about a table that can be read.
  std::string* warning = nullptr;
  // As a job's data states them. Either may be empty.
  std::string encoding;
  std::string separator;
  // The values in a row of the model, or zero if that is unknown. It only tells R's header from a
  // title.
  size_t row_size = 0;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_ARRAY_CHOICE_H_

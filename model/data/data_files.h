// A job's examples, from the files that it names.

#ifndef SAMESUM_MODEL_DATA_DATA_FILES_H_
#define SAMESUM_MODEL_DATA_DATA_FILES_H_

#include "base/log.h"
#include "formats/arrays/array_file.h"
#include "model/data/examples.h"

namespace samesum {

// "data.tokens", or "data.inputs", "data.targets" and perhaps "data.segments", or their twins for
// the test set. Empty if the job names no such files.
std::vector<std::string> FieldsOf(const Graph& graph, DataSet set);

// How to find the inputs in a file of this job's.
ArrayChoice InputsChoice(const v1::Data& data, DataSet set);

using ContentOfField = std::function<Bytes(const std::string&)>;

// From the contents of those files. An error starts with the field and the path.
absl::StatusOr<Examples> ParseExamples(const Graph& graph, DataSet set,
                                       const ContentOfField& content);

// Reads all of a new job's data files once, and returns its number of training rows, which is zero
// if it names no files. Puts the names of a training table's inputs into the job.
absl::StatusOr<int64_t> CheckDataFiles(Graph& graph, const ContentOfField& content,
                                       const Log& warn);

// What is odd about examples that do work. Empty if nothing is.
std::string WarningAbout(const Graph& graph, const Examples& examples);

}  // namespace samesum

#endif  // SAMESUM_MODEL_DATA_DATA_FILES_H_

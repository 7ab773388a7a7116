// For libFuzzer: `./dev fuzz`. Every parser sees every input, and must not crash, hang or run out
// of memory.

#include "formats/arrays/array_file.h"
#include "formats/arrays/token_file.h"
#include "formats/runs/job_file.h"
#include "formats/runs/ledger.h"
#include "model/graph/graph.h"

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view input(data, size);
  for (const samesum::ArrayChoice& choice :
       {samesum::ArrayChoice{}, samesum::ArrayChoice{true, "y", {}, {"y"}, {"id"}, size % 2 == 0},
        samesum::ArrayChoice{
            .input_columns = {"a"}, .encoding = "UTF-16LE", .separator = ";", .row_size = 1}}) {
    // This covers .npy, .npz, IDX, gzip, CIFAR-10, safetensors and tables.
    const auto array = samesum::ParseArray({input, nullptr}, choice);
    if (array.ok() && array->size() < 1 << 20) array->ToFloats();
  }
  if (const auto job = samesum::ParseJob(input); job.ok())
    samesum::Graph::Build(*job).IgnoreError();
  samesum::v1::Job of_config;
  of_config.mutable_model()->set_config_json(data, size);
  samesum::Graph::Build(of_config).IgnoreError();
  samesum::ParseTokens({input, nullptr}, "tokens.bin", 100).IgnoreError();
  samesum::ParseLedgerLine(input).IgnoreError();
  return 0;
}

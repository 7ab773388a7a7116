#include "formats/runs/job_file.h"

#include "base/text.h"
#include "formats/io/proto_json.h"
#include "tests/support/files.h"

namespace samesum {
namespace {

TEST(JobFileTest, TakesJsonAsPeopleWriteIt) {
  const v1::Job plain = JobFrom(R"({"batch_size": 1000, "loss": "mean_squared_error",
      "layers": [{"relu": {}}], "data": {"inputs": "a//b,]#"}})");
  const v1::Job loose = JobFrom(
      "\xEF\xBB\xBF"
      R"({ // A comment.
      "batchSize": 1e3, /* Another. */ "loss": "Mean_Squared_Error",
      "layers": [{"ReLU": {},},], "data": {"inputs": "a//b,]#"},})");
  EXPECT_EQ(MessageToJson(loose, false), MessageToJson(plain, false));
  EXPECT_EQ(plain.data().inputs(), "a//b,]#");
}

TEST(JobFileTest, ReadsBackWhatItWrites) {
  const std::string json = MessageToJson(JobFrom(R"({"seed": 18446744073709551615,
      "optimizer": {"adam": {"learning_rate": 0.30000000000000004}}, "sha256": {"a": "b"}})"),
                                         true);
  const v1::Job job = JobFrom(json);
  EXPECT_EQ(job.seed(), UINT64_MAX);
  EXPECT_EQ(job.optimizer().adam().learning_rate(), 0.30000000000000004);
  EXPECT_EQ(job.sha256().at("a"), "b");
}

TEST(JobFileTest, NamesThePlaceAndTheRule) {
  const std::pair<std::string, std::string> cases[] = {
      {R"({"bacth_size": 1})", R"(did you mean "batch_size"?)"},
      {R"({"layers": [{}, {"dense": {"units": 1.5}}]})", "layers[1].dense.units: must be a whole"},
      {R"({"layers": [{"relu": {}, "sigmoid": {}}]})", "cannot stand beside relu"},
      {R"({"loss": "hinge"})", "choose from softmax_cross_entropy"},
      {R"({"seed": 1, "seed": 2})", "twice"},
      {R"({"seed": -1})", "seed: must be a whole number"},
      {"{\n\n  \"seed\": }", "line 3"},
      {"{ /* ", "never closed"},
      {"[]", "must be an object"},
      {std::string(100'000, '['), "deep"},
  };
  for (const auto& [text, error] : cases) {
    EXPECT_THAT(ErrorOf(ParseJob(text)), ::testing::HasSubstr(error));
  }
}

TEST(JobFileTest, LooksForAMovedFileBesideTheJobOnlyIfItKnowsTheDigest) {
  const TempFolder folder;
  folder.Write("x.npy", "");
  folder.Write("y.npy", "");
  const v1::Job job = Must(ReadJobFile(folder.Write("job.json", R"({"sha256": {"data.inputs": "0"},
      "data": {"inputs": "/gone/x.npy", "targets": "/gone/y.npy", "test_inputs": "z.npy"}})")));
  EXPECT_EQ(job.data().inputs(), folder / "x.npy");
  EXPECT_EQ(job.data().targets(), "/gone/y.npy");
  EXPECT_EQ(job.data().test_inputs(), folder / "z.npy");
}

TEST(TextTest, KeepsOnlyWhatIsSafe) {
  EXPECT_EQ(ValidUtf8("a\n\xC3\xA9\xF0\x9F\x99\x82"), "a\n\xC3\xA9\xF0\x9F\x99\x82");
  EXPECT_EQ(ValidUtf8("\xC0\x80|\xED\xA0\x80|\xFF|\xE2\x82"), "??|???|?|??");
  EXPECT_EQ(Printable("\x1B[2J\xC2\x9B\xC3\xA9"), "?[2J??\xC3\xA9");
}

}  // namespace
}  // namespace samesum

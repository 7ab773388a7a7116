// The commands, and the flags that each takes. A finding is returned as Aborted or DataLoss.

#ifndef SAMESUM_CLI_COMMANDS_H_
#define SAMESUM_CLI_COMMANDS_H_

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/status.h"

namespace samesum {

inline constexpr const char* kDefaultAddress = "127.0.0.1:7600";

// Each is a file's path. docs/security.md describes them.
struct SecurityFlags {
  std::string token_file;
  std::string certificate;
  std::string key;
  std::string server_authority;
  std::string client_authority;
  bool insecure = false;
};

// How a coordinator prepares for the loss of workers.
struct RecoveryFlags {
  std::optional<std::chrono::milliseconds> save_interval() const {
    return checkpoint_seconds > 0 ? std::optional(std::chrono::seconds(checkpoint_seconds))
                                  : std::nullopt;
  }

  int timeout_seconds = 20;
  int checkpoint_seconds = 0;  // Zero: by the job's size.
};

// Where a command's work is done: at a coordinator, or without one, on this machine.
struct ClusterFlags {
  std::string coordinator;
  int workers = 0;    // Zero: one for each processor, or whatever the coordinator has.
  int processes = 0;  // Zero: one, unless the transport is for processes.
  std::string transport = "auto";
  std::string device = "cpu";
  std::string isa;
  int wait_seconds = 600;
  std::string http;  // For the dashboard of a cluster on this machine.
  SecurityFlags security;
  RecoveryFlags recovery;
};

struct TrainFlags {
  std::string job;
  ClusterFlags cluster;
  int64_t steps = 0;
  std::string out;
  bool overwrite = false;
  bool resume = false;
  std::optional<double> audit;
  std::string shard = "automatic";
  std::string baseline;
  std::string from;
  bool json = false;
};
absl::Status Train(const TrainFlags& flags);

struct PredictFlags {
  std::string job;
  ClusterFlags cluster;
  std::string weights;
  std::string input;
  std::string key;
  std::string output;
  int batch_size = 0;
  bool json = false;
};
absl::Status Predict(const PredictFlags& flags);

struct GenerateFlags {
  std::string job;
  std::string weights;
  std::string input;
  std::string key;
  std::string output;
  int tokens = 0;
  double temperature = 0;
  int top_k = 0;
  std::optional<double> top_p;
  int64_t seed = 0;
  bool ignore_eos = false;
  bool logits = false;
  int batch_size = 0;
  int workers = 0;
  std::string device = "cpu";
  std::string isa;
  bool json = false;
};
absl::Status Generate(const GenerateFlags& flags);

struct ExportFlags {
  std::string run;
  std::string output;
  std::string dtype = "float32";
  bool merge = false;
  bool json = false;
};
absl::Status Export(const ExportFlags& flags);

struct CheckGradsFlags {
  std::string job;
  std::string weights;
  std::string isa;
  int rows = 0;  // Zero: a few, by the model's size.
  int probes = 16;
  bool json = false;
};
absl::Status CheckGrads(const CheckGradsFlags& flags);

struct ReduceFlags {
  std::vector<std::string> inputs;
  ClusterFlags cluster;
  std::string output;
  std::string op = "sum";
  bool json = false;
};
absl::Status Reduce(const ReduceFlags& flags);

struct DiffFlags {
  std::string a;
  std::string b;
  bool json = false;
};
absl::Status Diff(const DiffFlags& flags);

struct VerifyFlags {
  std::string run;
  int64_t step = 0;  // Zero: all.
  int workers = 0;
  std::string device = "cpu";
  std::string isa;
  bool json = false;
};
absl::Status Verify(const VerifyFlags& flags);

struct TensorBoardFlags {
  std::string run;
  std::string output;
  bool follow = false;
  int wait_seconds = 600;
  bool json = false;
};
absl::Status WriteTensorBoard(const TensorBoardFlags& flags);

struct DemoFlags {
  std::string out;
};
absl::Status Demo(const DemoFlags& flags);

struct SelfTestFlags {
  std::string device = "cpu";
  std::string isa;
  bool json = false;
};
absl::Status SelfTest(const SelfTestFlags& flags);

struct BenchFlags {
  int ranks = 0;  // Zero: those of the launcher, or two.
  std::string transport = "auto";
  std::vector<int64_t> bytes = {64, 4 << 10, 256 << 10, 4 << 20, 64 << 20};
  bool json = false;
};
absl::Status BenchAllReduce(const BenchFlags& flags);

struct ServeFlags {
  std::string listen = kDefaultAddress;
  std::string http = "127.0.0.1:7601";
  std::string state = "runs";
  std::string data_root = ".";
  SecurityFlags security;
  RecoveryFlags recovery;
  bool json = false;
};
absl::Status Serve(const ServeFlags& flags);

struct WorkerFlags {
  std::string coordinator = kDefaultAddress;
  int threads = 0;
  std::string gpus;
  int gpu = -1;  // In a process that serves one of those.
  bool quiet = false;
  std::string isa;
  std::string cache;
  std::string transport = "auto";
  int timeout_seconds = 600;
  int parent = 0;  // The process of the command that this worker serves, if any.
  int wait_seconds = 600;
  bool even_grains = false;
  SecurityFlags security;
};
absl::Status Work(const WorkerFlags& flags);

struct InspectFlags {
  std::string coordinator = kDefaultAddress;
  std::string job_id;
  int wait_seconds = 10;
  SecurityFlags security;
  bool json = false;
};
absl::Status ShowStatus(const InspectFlags& flags);
absl::Status ShowJobs(const InspectFlags& flags);
absl::Status Cancel(const InspectFlags& flags);

}  // namespace samesum

#endif  // SAMESUM_CLI_COMMANDS_H_

// Flags in, exit status out. The only file that includes CLI11.

#include <absl/strings/numbers.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>
#include <functional>
#include <map>

#include "base/machine.h"
#include "base/spelling.h"
#include "base/status.h"
#include "base/version.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/credentials.h"
#include "cli/signals.h"

namespace samesum {
namespace {

constexpr int kFinding = 1;
constexpr int kBadInput = 2;
constexpr int kClusterFailed = 3;

int ExitStatus(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kOk:
      return 0;
    case absl::StatusCode::kAborted:
    case absl::StatusCode::kDataLoss:
      return kFinding;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kAlreadyExists:
    case absl::StatusCode::kPermissionDenied:
    case absl::StatusCode::kUnauthenticated:
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kOutOfRange:
      return kBadInput;
    case absl::StatusCode::kCancelled:
      return StopRequested() ? 128 + StopSignal() : kClusterFailed;
    default:
      return kClusterFailed;
  }
}

// A whole number in decimal. Left alone, CLI11 would read 010 as eight.
CLI::Validator Between(int64_t low, int64_t high) {
  const auto check = [=](std::string& text) -> std::string {
    int64_t number = 0;
    if (!absl::SimpleAtoi(text, &number) || number < low || number > high) {
      return absl::StrFormat("must be a whole number from %d to %d, not %s", low, high,
                             Quoted(text));
    }
    text = std::to_string(number);
    return "";
  };
  return {check, ""};
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string("samesum ") + kVersion);
    app_.require_subcommand(0, 1);
    app_.footer(
        "Exit status: 0 fine, 1 a finding such as a non-finite step, 2 bad usage or input, 3 the\n"
        "cluster failed.");
    Add(app_, "demo", "Tune a tiny language model twice, kill a worker, and compare the bits", Demo,
        demo_)
        .add_option("--out", demo_.out, "A new or empty folder that keeps its jobs and runs");
    AddTrain();
    AddPredict();
    AddGenerate();
    AddExport();
    AddCheckGrads();
    AddDiff();
    AddVerify();
    AddTensorBoard();
    AddReduce();
    AddBench();
    AddSelfTest();
    AddServe();
    AddWorker();
    AddInspection("status", "Show a coordinator's workers and how many jobs it has", ShowStatus);
    AddInspection("jobs", "List a coordinator's jobs", ShowJobs);
    AddInspection("cancel", "Stop a job, and save it", Cancel)
        .add_option("job", inspect_.job_id, "Its id, as `samesum jobs` shows it")
        ->required();
  }

  int Run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ExtrasError& error) {
      Say(DescribeExtra(error));
      return kBadInput;
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : kBadInput;
    }
    if (!chosen_) {
      std::cerr << app_.help();
      return kBadInput;
    }
    absl::Status status = chosen_();
    status.Update(FlushResults());
    if (!status.ok()) Say(MessageOf(status));
    return ExitStatus(status);
  }

 private:
  // The first word that has no place.
  std::string DescribeExtra(const CLI::ExtrasError& error) const {
    const CLI::App* command = &app_;
    while (command->remaining().empty() && !command->get_subcommands().empty())
      command = command->get_subcommands()[0];
    if (command->remaining().empty()) return error.what();
    const std::string word = command->remaining()[0];
    std::vector<std::string> known;
    if (word.starts_with('-')) {
      for (const CLI::Option* option : command->get_options()) {
        if (option->nonpositional() && !option->get_group().empty())
          known.push_back(option->get_name());
      }
    } else {
      for (const CLI::App* choice : command->get_subcommands({}))
        known.push_back(choice->get_name());
    }
    return Quoted(word) + " was not expected; " + Suggest(word, known);
  }

  template <typename Flags>
  CLI::App& Add(CLI::App& parent, const char* name, const char* summary,
                absl::Status (*run)(const Flags&), const Flags& flags) {
    return *parent.add_subcommand(name, summary)->callback([this, run, &flags] {
      chosen_ = [run, &flags] { return run(flags); };
    });
  }

  static void AddWait(CLI::App& command, int& seconds, const std::string& what) {
    command.add_option("--wait", seconds, "Seconds to wait for " + what)
        ->transform(Between(0, 1'000'000))
        ->capture_default_str();
  }

  static CLI::Option* AddIsa(CLI::App& command, std::string& isa) {
    return command.add_option("--isa", isa, "reference, avx2, avx512 or neon; default: the best");
  }

  static CLI::Option* AddTransport(CLI::App& command, std::string& transport, const char* help) {
    return command
        .add_option(
            "--transport", transport,
            std::string(help) +
                ". Between hosts, SAMESUM_NETWORK, SAMESUM_INTERFACES and SAMESUM_PORTS apply")
        ->capture_default_str();
  }

  static void AddDevice(CLI::App& command, std::string& device) {
    command.add_option("--device", device, "cpu or cuda")->capture_default_str();
  }

  static void AddOneProcess(CLI::App& command, int& workers, std::string& device,
                            std::string& isa) {
    command.add_option("--workers", workers, "Threads; default: one for each processor")
        ->transform(Between(1, kMaxThreads));
    AddDevice(command, device);
    AddIsa(command, isa);
  }

  static void AddJson(CLI::App& command, bool& json) {
    command.add_flag("--json", json, "Print the result as JSON");
  }

  static void AddSecurity(CLI::App& command, SecurityFlags& flags, bool calls, bool serves) {
    const auto add = [&](const char* flag, std::string& path, const char* variable,
                         const char* help) {
      command.add_option(flag, path, help)->envname(variable)->type_name("FILE")->group("Security");
    };
    add("--token-file", flags.token_file, kTokenFileVariable,
        "The coordinator's token; or set SAMESUM_TOKEN to it");
    add("--tls-cert", flags.certificate, kCertificateVariable, "This end's certificate, in PEM");
    add("--tls-key", flags.key, kKeyVariable, "Its private key");
    if (calls) {
      add("--tls-ca", flags.server_authority, kServerAuthorityVariable,
          "Use TLS, and trust a coordinator whose certificate this has signed");
    }
    if (serves) {
      add("--client-ca", flags.client_authority, kClientAuthorityVariable,
          "Admit only those whose certificates this has signed");
    }
    command.add_flag("--insecure", flags.insecure, "Do without TLS beyond this machine")
        ->group("Security");
  }

  static void AddRecovery(CLI::App& command, RecoveryFlags& flags, CLI::Option* unless = nullptr) {
    const auto add = [&](const char* flag, int& seconds, const char* help) {
      CLI::Option* const option =
          command.add_option(flag, seconds, help)->transform(Between(1, 1'000'000));
      if (seconds > 0) option->capture_default_str();
      if (unless != nullptr) option->excludes(unless);
    };
    add("--timeout", flags.timeout_seconds, "Seconds until a silent worker is dropped");
    add("--checkpoint-every", flags.checkpoint_seconds,
        "Seconds between checkpoints; default: 30, and more for a large model");
  }

  static void AddCluster(CLI::App& command, ClusterFlags& flags, bool remote) {
    command
        .add_option("--workers", flags.workers,
                    std::string("How many; default: one for each processor or GPU") +
                        (remote ? ". With --coordinator, wait for this many" : ""))
        ->transform(Between(1, kMaxThreads));
    AddDevice(command, flags.device);
    CLI::Option* const isa = AddIsa(command, flags.isa);
    CLI::Option* const processes =
        command
            .add_option("--processes", flags.processes, "To spread the workers over; default: 1")
            ->transform(Between(1, kMaxThreads));
    CLI::Option* const transport =
        AddTransport(command, flags.transport,
                     "threads, shm, tcp or ucx. The last three make each "
                     "worker a process, unless --processes is given");
    if (!remote) return;
    command.add_option("--coordinator", flags.coordinator, "Run there, at HOST:PORT")
        ->excludes(isa, processes, transport);
    AddWait(command, flags.wait_seconds, "the coordinator, and for workers");
  }

  void AddTrain() {
    CLI::App& command =
        Add(app_, "train", "Train a job over the data that it names", Train, train_);
    command.add_option("job", train_.job, "The job file")->required();
    command.add_option("--steps", train_.steps, "The step to stop after, in place of the epochs")
        ->transform(Between(1, int64_t{1} << 50));
    command.add_option("--out", train_.out, "The run folder; default: a new one under runs/");
    command.add_flag("--overwrite", train_.overwrite, "Replace a run that is in --out");
    command
        .add_flag("--resume", train_.resume, "Go on with the run in --out; default: the job's last")
        ->excludes("--overwrite");
    command.add_option("--audit", train_.audit,
                       "The share of grains that are computed twice, from 0 to 1; default: 0.01");
    command
        .add_option("--shard", train_.shard,
                    "What processes split among themselves: nothing, the gradients and the "
                    "optimizer's state, or the weights too; default: by their memory")
        ->check(CLI::IsMember({"automatic", "none", "state", "weights"}));
    command.add_option("--baseline", train_.baseline,
                       "A run folder, or a job's id, to compare each step with");
    command.add_option("--from", train_.from,
                       "A run folder, or a job's id, whose latest weights to start from");
    AddCluster(command, train_.cluster, true);
    command.add_option("--http", train_.cluster.http, "HOST:PORT for the dashboard and /metrics")
        ->excludes("--coordinator");
    AddRecovery(command, train_.cluster.recovery, command.get_option("--coordinator"));
    AddSecurity(command, train_.cluster.security, /*calls=*/true, /*serves=*/true);
    AddJson(command, train_.json);
  }

  void AddPredict() {
    CLI::App& command =
        Add(app_, "predict", "Write the last layer's outputs for some inputs", Predict, predict_);
    command.add_option("job", predict_.job, "The job file")->required();
    command.add_option("--weights", predict_.weights,
                       "A safetensors file; default: the job's starting weights");
    command.add_option("--input", predict_.input, "The rows")->required();
    command.add_option("--key", predict_.key,
                       "Which array of --input; default: the job's inputs_key");
    command.add_option("--output", predict_.output, "The .npy file to write or replace")
        ->required();
    command.add_option("--batch-size", predict_.batch_size, "Rows at a time. It changes no bit")
        ->transform(Between(1, 1 << 24));
    AddCluster(command, predict_.cluster, false);
    AddJson(command, predict_.json);
  }

  void AddGenerate() {
    GenerateFlags& flags = generate_;
    CLI::App& command =
        Add(app_, "generate", "Continue prompts with a language model", Generate, flags);
    command.add_option("job", flags.job, "The job file")->required();
    command.add_option("--weights", flags.weights,
                       "A safetensors file; default: the job's starting weights");
    command
        .add_option("--input", flags.input,
                    "Tokens of [rows, length], with -1 after a shorter prompt")
        ->required();
    command.add_option("--key", flags.key, "Which array of --input");
    command.add_option("--tokens", flags.tokens, "The most new ones in a row")
        ->transform(Between(1, 1 << 24))
        ->required();
    command.add_option("--output", flags.output, "The .npz file to write or replace")->required();
    command.add_option("--temperature", flags.temperature, "Default: take the likeliest token");
    command.add_option("--top-k", flags.top_k, "Draw among so many of the likeliest")
        ->transform(Between(0, 1 << 24));
    command.add_option("--top-p", flags.top_p, "Then among the fewest that have this share");
    command.add_option("--seed", flags.seed, "Default: 0")->transform(Between(0, INT64_MAX));
    command.add_flag("--ignore-eos", flags.ignore_eos, "Go on after the end of a text");
    command.add_flag("--logits", flags.logits, "Write those too");
    command.add_option("--batch-size", flags.batch_size, "Rows at a time. It changes no bit")
        ->transform(Between(1, 1 << 24));
    AddOneProcess(command, flags.workers, flags.device, flags.isa);
    AddJson(command, flags.json);
  }

  void AddExport() {
    CLI::App& command = Add(
        app_, "export", "Write a run's model as a folder that transformers loads", Export, export_);
    command.add_option("run", export_.run, "A run folder")->required();
    command.add_option("--output", export_.output, "A new or empty folder")->required();
    command.add_option("--dtype", export_.dtype, "float32, float16 or bfloat16")
        ->capture_default_str();
    command.add_flag("--merge", export_.merge,
                     "With `lora`: write the whole model, not an adapter");
    AddJson(command, export_.json);
  }

  void AddCheckGrads() {
    CLI::App& command =
        Add(app_, "check-grads", "Compare the gradients with central differences in binary64",
            CheckGrads, check_);
    command.add_option("job", check_.job, "The job file")->required();
    command.add_option("--weights", check_.weights,
                       "A safetensors file; default: the initial weights");
    command.add_option("--rows", check_.rows, "The first rows of the data; default: up to 8")
        ->transform(Between(1, 1 << 20));
    command.add_option("--probes", check_.probes, "Elements of each tensor")
        ->transform(Between(1, 1 << 20))
        ->capture_default_str();
    AddIsa(command, check_.isa);
    AddJson(command, check_.json);
  }

  void AddDiff() {
    CLI::App& command = Add(app_, "diff", "Say where two runs first differ", Diff, diff_);
    command.add_option("a", diff_.a, "A run folder")->required();
    command.add_option("b", diff_.b, "Another")->required();
    AddJson(command, diff_.json);
  }

  void AddVerify() {
    CLI::App& command =
        Add(app_, "verify", "Check a run's files, and run its steps again here", Verify, verify_);
    command.add_option("run", verify_.run, "A run folder")->required();
    command.add_option("--step", verify_.step, "Only up to this one, from the nearest checkpoint")
        ->transform(Between(1, int64_t{1} << 50));
    AddOneProcess(command, verify_.workers, verify_.device, verify_.isa);
    AddJson(command, verify_.json);
  }

  void AddTensorBoard() {
    CLI::App& command =
        Add(app_, "tensorboard", "Write a run's losses and validation for TensorBoard",
            WriteTensorBoard, tensorboard_);
    command.add_option("run", tensorboard_.run, "A run folder")->required();
    command.add_option("--output", tensorboard_.output,
                       "A folder for this run alone; default: `tensorboard` in the run's");
    command.add_flag("--follow", tensorboard_.follow, "Go on as the run grows, until Ctrl-C");
    AddWait(command, tensorboard_.wait_seconds, "a run to follow that has yet to start");
    AddJson(command, tensorboard_.json);
  }

  void AddReduce() {
    CLI::App& command =
        Add(app_, "reduce", "Reduce arrays element by element, in the fixed tree", Reduce, reduce_);
    command
        .add_option("arrays", reduce_.inputs, ".npy files of one type and shape. Each is a leaf")
        ->required();
    command.add_option("--output", reduce_.output, "The .npy file to write or replace")->required();
    command.add_option("--op", reduce_.op, "sum, prod, avg, min, max or exact_sum")
        ->capture_default_str();
    AddCluster(command, reduce_.cluster, true);
    AddSecurity(command, reduce_.cluster.security, /*calls=*/true, /*serves=*/false);
    AddJson(command, reduce_.json);
  }

  void AddBench() {
    CLI::App& bench = *app_.add_subcommand("bench", "Measure this machine")->require_subcommand(1);
    CLI::App& command =
        Add(bench, "allreduce", "Check and time float32 sums: <bytes> <median microseconds>",
            BenchAllReduce, bench_);
    command
        .add_option("--ranks", bench_.ranks, "Default: those of mpirun, srun or torchrun, else 2")
        ->transform(Between(1, kMaxThreads));
    AddTransport(command, bench_.transport, "threads, shm, tcp or ucx");
    command.add_option("--bytes", bench_.bytes, "The sizes to time")
        ->transform(Between(1, int64_t{1} << 32))
        ->capture_default_str();
    AddJson(command, bench_.json);
  }

  void AddSelfTest() {
    CLI::App& command = Add(app_, "selftest", "Hold this machine's kernels to their known answers",
                            SelfTest, selftest_);
    AddDevice(command, selftest_.device);
    AddIsa(command, selftest_.isa);
    AddJson(command, selftest_.json);
  }

  void AddServe() {
    CLI::App& command = Add(app_, "serve", "Run a coordinator", Serve, serve_);
    command.option_defaults()->always_capture_default();
    command.add_option("--listen", serve_.listen, "HOST:PORT for clients and workers");
    command.add_option("--http", serve_.http, "HOST:PORT for the dashboard and /metrics");
    command.add_option("--state", serve_.state, "The folder that gets a run folder for each job");
    command.add_option("--data-root", serve_.data_root, "Jobs read only files under this folder");
    AddRecovery(command, serve_.recovery);
    AddSecurity(command, serve_.security, /*calls=*/false, /*serves=*/true);
    AddJson(command, serve_.json);
  }

  void AddWorker() {
    CLI::App& command = Add(app_, "worker", "Join a coordinator, and run its steps", Work, worker_);
    command.add_option("--coordinator", worker_.coordinator, "HOST:PORT")->capture_default_str();
    command.add_option("--threads", worker_.threads, "Workers; default: one for each processor")
        ->transform(Between(1, kMaxThreads));
    AddIsa(command, worker_.isa);
    command.add_option("--gpus", worker_.gpus, "`all`, or such as 0,1. Each gets a worker process")
        ->excludes("--threads", "--isa");
    command.add_flag("--even-grains", worker_.even_grains,
                     "All workers of its group get equal shares, whatever their speed");
    command.add_option("--gpu", worker_.gpu)->group("");
    command.add_flag("--quiet", worker_.quiet)->group("");
    command.add_option("--cache", worker_.cache, "For fetched data; default: ~/.cache/samesum");
    AddTransport(command, worker_.transport, "To processes on this host: shm, tcp or ucx");
    command
        .add_option("--timeout", worker_.timeout_seconds,
                    "Seconds to wait for other workers in a step")
        ->transform(Between(1, 1'000'000))
        ->capture_default_str();
    command.add_option("--parent", worker_.parent)->group("");
    AddWait(command, worker_.wait_seconds, "a coordinator that is not up, or has gone");
    AddSecurity(command, worker_.security, /*calls=*/true, /*serves=*/false);
  }

  CLI::App& AddInspection(const char* name, const char* summary,
                          absl::Status (*run)(const InspectFlags&)) {
    CLI::App& command = Add(app_, name, summary, run, inspect_);
    command.add_option("--coordinator", inspect_.coordinator, "HOST:PORT")->capture_default_str();
    AddWait(command, inspect_.wait_seconds, "the coordinator");
    AddSecurity(command, inspect_.security, /*calls=*/true, /*serves=*/false);
    AddJson(command, inspect_.json);
    return command;
  }

  CLI::App app_{"Sharded training and reductions, with the same bits every time.", "samesum"};
  std::function<absl::Status()> chosen_;
  TrainFlags train_;
  PredictFlags predict_;
  GenerateFlags generate_;
  ExportFlags export_;
  CheckGradsFlags check_;
  DiffFlags diff_;
  VerifyFlags verify_;
  TensorBoardFlags tensorboard_;
  DemoFlags demo_;
  ReduceFlags reduce_;
  BenchFlags bench_;
  SelfTestFlags selftest_;
  ServeFlags serve_;
  WorkerFlags worker_;
  InspectFlags inspect_;
};

}  // namespace
}  // namespace samesum

int main(int argc, char** argv) try {
  setenv("GRPC_VERBOSITY", "NONE", /*replace=*/0);  // We report gRPC's errors in our own words.
  samesum::AllowAllOpenFiles();
  samesum::CatchStopSignals();
  return samesum::CommandLine().Run(argc, argv);
} catch (const std::exception& error) {
  samesum::Say(error.what());
  return samesum::kClusterFailed;
}

#ifndef SAMESUM_SERVER_JOBS_JOB_STATISTICS_H_
#define SAMESUM_SERVER_JOBS_JOB_STATISTICS_H_

#include <array>
#include <optional>

#include "samesum/v1/intent.pb.h"
#include "samesum/v1/workers.pb.h"
#include "server/jobs/history.h"
#include "server/jobs/throughput.h"

namespace samesum {

// What a job's steps came to, and what they cost. No bit of a run depends on it.
class JobStatistics {
 public:
  static constexpr std::array kPhases = {"compute", "reduce", "update", "agree"};

  struct Figures {
    float loss = 0;
    std::optional<double> gradient_norm;
    std::optional<v1::NonFiniteSource> source;  // Of the last non-finite step.
    int64_t skipped_steps = 0;
    int64_t rows = 0;    // With those of steps that were run again.
    int64_t tokens = 0;  // Likewise.
    std::array<double, kPhases.size()> phase_seconds{};
    int64_t repairs = 0;  // After a divergence.
    int64_t reloads = 0;  // After any other interruption.
  };

  const Figures& figures() const { return figures_; }
  const History& history() const { return history_; }
  double rows_per_second() const { return throughput_.rows_per_second(); }
  double tokens_per_second() const { return rows_per_second() * tokens_per_row_; }
  // In order. Of very many, only some are kept, but always the latest.
  const std::vector<v1::Evaluation>& validations() const { return validations_; }

  // For each step of the ledger once, in order. `bucket` has all that is not in its line.
  void CountStep(const v1::StepResult& step, bool skips_non_finite, History::Bucket bucket);
  // Who took the steps that are counted next.
  void NoteGroup(std::vector<std::string> processes, std::vector<int> workers);
  // They were finished just now, and took `seconds`.
  void TimeRows(int64_t rows, double seconds) { throughput_.Add(rows, seconds); }
  void CountRows(int64_t rows) { figures_.rows += rows; }
  // The report's rows, times, cuts and norm.
  void CountWork(const v1::Report& report);
  void AddValidation(const v1::Evaluation& evaluation);
  void CountRepair() { ++figures_.repairs; }
  void CountReload() { ++figures_.reloads; }

  void Summarize(v1::Summary& summary) const;
  // What only the summary has.
  void RecallRecoveries(const v1::Summary& summary);
  // What counting the ledger's steps would give, but for the history.
  void RecallSteps(const v1::Summary& summary);

 private:
  Figures figures_;
  Throughput throughput_;
  double tokens_per_row_ = 0;  // Of late.
  History history_;
  std::vector<v1::Evaluation> validations_;
  int64_t validations_added_ = 0;
  int64_t validation_stride_ = 1;
};

}  // namespace samesum

#endif  // SAMESUM_SERVER_JOBS_JOB_STATISTICS_H_

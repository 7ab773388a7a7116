#include "server/membership/process_group.h"

#include <absl/strings/escaping.h>
#include <unistd.h>

#include <algorithm>

namespace samesum {

namespace {

// A process's run of a reduction's leaves, which `task` then describes.
Tensors LeavesFor(const Tensors& leaves, Share share, v1::Task::Reduce& task) {
  const Tensor& like = leaves.begin()->second;
  const Range run = share.Of(std::ssize(leaves));
  task.set_dtype(like.dtype);
  task.mutable_shape()->Assign(like.shape.begin(), like.shape.end());
  task.set_first_leaf(run.begin);
  Tensors own;
  for (int64_t leaf = run.begin; leaf < run.end; ++leaf)
    own.insert(*leaves.find(std::to_string(leaf)));
  return own;
}

// The process's last report on `task`, if that has arrived.
std::deque<Reply>::iterator EndOf(const v1::Task& task, WorkerConnection& connection) {
  return std::ranges::find_if(connection.inbox, [&](const Reply& reply) {
    return reply.report.task_id() == task.id() && reply.report.done();
  });
}

}  // namespace

v1::Task::Form ProcessGroup::NewGeneration() const {
  v1::Task::Form form;
  std::array<char, 48> random{};
  SAMESUM_CHECK(getentropy(random.data(), random.size()) == 0);
  form.set_name(absl::BytesToHexString({random.data(), 16}));
  form.set_secret(random.data() + 16, 32);
  for (const auto& connection : connections_) form.add_workers(connection->process.workers());
  return form;
}

bool IsInterruption(absl::StatusCode code) {
  return code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kDeadlineExceeded ||
         code == absl::StatusCode::kCancelled;
}

int ProcessGroup::workers() const {
  int workers = 0;
  for (const auto& connection : connections_) workers += connection->process.workers();
  return workers;
}

std::vector<std::string> ProcessGroup::Names() const {
  std::vector<std::string> names(connections_.size());
  std::ranges::transform(connections_, names.begin(), [](auto& m) { return m->process.name(); });
  return names;
}

std::vector<int> ProcessGroup::WorkersByRank() const {
  std::vector<int> workers(connections_.size());
  std::ranges::transform(connections_, workers.begin(),
                         [](auto& m) { return m->process.workers(); });
  return workers;
}

std::vector<int64_t> ProcessGroup::MemoryByRank() const {
  std::map<std::string_view, int> sharers;
  for (const auto& connection : connections_) {
    for (const auto& limit : connection->memory) ++sharers[limit.name()];
  }
  sharers[""] = 1;
  std::vector<int64_t> memory(connections_.size(), INT64_MAX);
  for (size_t rank = 0; rank < memory.size(); ++rank) {
    for (const auto& limit : connections_[rank]->memory)
      memory[rank] = std::min(memory[rank], limit.bytes() / sharers[limit.name()]);
  }
  return memory;
}

std::optional<std::string> ProcessGroup::Missing() const {
  const auto gone = std::ranges::find_if(connections_, &WorkerConnection::gone);
  return gone == connections_.end() ? std::nullopt : std::optional((*gone)->process.name());
}

std::optional<std::string> ProcessGroup::Dismissed() const {
  const auto found = std::ranges::find_if(connections_, [](auto& m) { return !m->dismissal.ok(); });
  return found == connections_.end() ? std::nullopt : std::optional((*found)->process.name());
}

std::span<const std::shared_ptr<WorkerConnection>> ProcessGroup::Recipients(
    const v1::Task& task) const {
  const bool first_alone =
      task.has_save() || task.has_predict() || task.has_evaluate() || task.has_generate();
  return {connections_.data(), first_alone && !task.for_shards() ? 1 : connections_.size()};
}

void ProcessGroup::Send(const v1::Task& task, std::span<const Tensors> all) const {
  const auto recipients = Recipients(task);
  for (int rank = 0; rank < std::ssize(recipients); ++rank) {
    const Tensors& tensors = all[all.size() == 1 ? 0 : rank];
    v1::Task own = task;
    if (task.has_form()) own.mutable_form()->set_rank(rank);
    const Tensors given = task.has_reduce() ? LeavesFor(tensors, {rank, std::ssize(recipients)},
                                                        *own.mutable_reduce())
                                            : tensors;
    recipients[rank]->outbox.Push({std::move(own), given});
  }
}

void ProcessGroup::DropStragglers(const v1::Task& task) {
  using std::chrono::seconds;
  const auto now = std::chrono::steady_clock::now();
  auto first_timeout = decltype(now)::max();
  for (const auto& connection : connections_) {
    const auto end = EndOf(task, *connection);
    if (end != connection->inbox.end() &&
        end->report.error_code() == static_cast<int>(absl::StatusCode::kDeadlineExceeded)) {
      first_timeout = std::min(first_timeout, end->arrived);
    }
  }
  if (first_timeout > now) return;
  for (const auto& connection : Recipients(task)) {
    if (EndOf(task, *connection) == connection->inbox.end() &&
        (connection->silence >= seconds(1) || now - first_timeout >= seconds(10))) {
      connection->HangUp();
    }
  }
}

std::optional<Reply> ProcessGroup::Receive(const v1::Task& task) {
  const auto recipients = Recipients(task);
  bool all_done = true;
  for (const auto& connection : recipients) {
    std::deque<Reply>& inbox = connection->inbox;
    while (!inbox.empty()) {
      const v1::Report& report = inbox.front().report;
      const bool old = report.task_id() < task.id();
      if (!old && (report.done() || connection != recipients[0])) break;
      Reply reply = std::move(inbox.front());
      inbox.pop_front();
      if (!old || !reply.report.steps().empty()) return reply;
    }
    all_done = all_done && EndOf(task, *connection) != inbox.end();
  }
  if (!all_done) return std::nullopt;

  Reply reply = recipients[0]->inbox.front();
  int worst = 0;
  for (const auto& connection : recipients) {
    const v1::Report& own = EndOf(task, *connection)->report;
    // In a step all find the same, but a save is each one's own.
    if (task.has_save() && connection != recipients[0])
      reply.report.mutable_divergences()->MergeFrom(own.divergences());
    const auto code = static_cast<absl::StatusCode>(own.error_code());
    const int weight = IsInterruption(code) ? 1 : 2;
    if (code == absl::StatusCode::kOk || weight <= worst) continue;
    worst = weight;
    reply.report.set_error_code(own.error_code());
    reply.report.set_lacks_memory(own.lacks_memory());
    reply.report.set_error_message(
        absl::StrFormat("%s (on worker %s)", own.error_message(), connection->process.name()));
  }
  // A job that some can load is not at fault: those who cannot lack its data, or the memory.
  const auto code_of = [&](const auto& connection) {
    return static_cast<absl::StatusCode>(EndOf(task, *connection)->report.error_code());
  };
  // But the fewer there are, the larger their shards.
  const int64_t least = reply.report.lacks_memory() ? std::max(task.load().least_ranks(), 1) : 1;
  if (task.has_load() && worst == 2 &&
      std::ranges::count(recipients, absl::StatusCode::kOk, code_of) >= least) {
    for (const auto& connection : recipients) {
      if (code_of(connection) == absl::StatusCode::kOk || IsInterruption(code_of(connection)))
        continue;
      connection->Dismiss(absl::InternalError(
          "it turned this worker away, since it cannot load a job that the others can: " +
          EndOf(task, *connection)->report.error_message()));
    }
    reply.report.set_error_code(static_cast<int>(absl::StatusCode::kUnavailable));
    worst = 1;
  }
  // After an interruption all reports stay, to come as old ones.
  if (worst != 1) {
    for (const auto& connection : recipients)
      connection->inbox.erase(connection->inbox.begin(), std::next(EndOf(task, *connection)));
  }
  return reply;
}

}  // namespace samesum

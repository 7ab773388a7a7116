#include "server/crew.h"

#include <absl/strings/escaping.h>
#include <unistd.h>

#include <algorithm>

namespace samesum {

namespace {

// A process's run of a reduction's leaves, which `task` then describes.
Tensors DealLeaves(const Tensors& leaves, Share share, v1::Task::Reduce& task) {
  const Tensor& like = leaves.begin()->second;
  const Range run = share.Of(std::ssize(leaves));
  task.set_dtype(like.dtype);
  task.mutable_shape()->Assign(like.shape.begin(), like.shape.end());
  task.set_first_leaf(run.begin);
  Tensors dealt;
  for (int64_t leaf = run.begin; leaf < run.end; ++leaf)
    dealt.insert(*leaves.find(std::to_string(leaf)));
  return dealt;
}

// The member's last report on `task`, if that has arrived.
std::deque<Reply>::iterator EndOf(const v1::Task& task, Member& member) {
  return std::ranges::find_if(member.inbox, [&](const Reply& reply) {
    return reply.report.task_id() == task.id() && reply.report.done();
  });
}

}  // namespace

v1::Task::Form Crew::NewGeneration() const {
  v1::Task::Form form;
  std::array<char, 48> random{};
  SAMESUM_CHECK(getentropy(random.data(), random.size()) == 0);
  form.set_name(absl::BytesToHexString({random.data(), 16}));
  form.set_secret(random.data() + 16, 32);
  for (const auto& member : members_) form.add_workers(member->process.workers());
  return form;
}

bool IsInterruption(absl::StatusCode code) {
  return code == absl::StatusCode::kUnavailable || code == absl::StatusCode::kDeadlineExceeded ||
         code == absl::StatusCode::kCancelled;
}

int Crew::workers() const {
  int workers = 0;
  for (const auto& member : members_) workers += member->process.workers();
  return workers;
}

std::vector<std::string> Crew::Names() const {
  std::vector<std::string> names(members_.size());
  std::ranges::transform(members_, names.begin(), [](auto& m) { return m->process.name(); });
  return names;
}

std::vector<int> Crew::WorkersByRank() const {
  std::vector<int> workers(members_.size());
  std::ranges::transform(members_, workers.begin(), [](auto& m) { return m->process.workers(); });
  return workers;
}

std::optional<std::string> Crew::Missing() const {
  const auto gone = std::ranges::find_if(members_, &Member::gone);
  return gone == members_.end() ? std::nullopt : std::optional((*gone)->process.name());
}

std::optional<std::string> Crew::Dismissed() const {
  const auto found = std::ranges::find_if(members_, [](auto& m) { return !m->dismissal.ok(); });
  return found == members_.end() ? std::nullopt : std::optional((*found)->process.name());
}

std::span<const std::shared_ptr<Member>> Crew::Recipients(const v1::Task& task) const {
  const bool first_alone = task.has_save() || task.has_predict() || task.has_evaluate();
  return {members_.data(), first_alone ? 1 : members_.size()};
}

void Crew::Send(const v1::Task& task, const Tensors& tensors) const {
  const auto recipients = Recipients(task);
  for (int rank = 0; rank < std::ssize(recipients); ++rank) {
    v1::Task own = task;
    if (task.has_form()) own.mutable_form()->set_rank(rank);
    const Tensors given = task.has_reduce() ? DealLeaves(tensors, {rank, std::ssize(recipients)},
                                                         *own.mutable_reduce())
                                            : tensors;
    recipients[rank]->outbox.Push({std::move(own), given});
  }
}

void Crew::DropStragglers(const v1::Task& task) {
  using std::chrono::seconds;
  const auto now = std::chrono::steady_clock::now();
  auto first_timeout = decltype(now)::max();
  for (const auto& member : members_) {
    const auto end = EndOf(task, *member);
    if (end != member->inbox.end() &&
        end->report.error_code() == static_cast<int>(absl::StatusCode::kDeadlineExceeded)) {
      first_timeout = std::min(first_timeout, end->arrived);
    }
  }
  if (first_timeout > now) return;
  for (const auto& member : Recipients(task)) {
    if (EndOf(task, *member) == member->inbox.end() &&
        (member->silence >= seconds(1) || now - first_timeout >= seconds(10))) {
      member->HangUp();
    }
  }
}

std::optional<Reply> Crew::Receive(const v1::Task& task) {
  const auto recipients = Recipients(task);
  bool all_done = true;
  for (const auto& member : recipients) {
    std::deque<Reply>& inbox = member->inbox;
    while (!inbox.empty()) {
      const v1::Report& report = inbox.front().report;
      const bool old = report.task_id() < task.id();
      if (!old && (report.done() || member != recipients[0])) break;
      Reply reply = std::move(inbox.front());
      inbox.pop_front();
      if (!old || !reply.report.steps().empty()) return reply;
    }
    all_done = all_done && EndOf(task, *member) != inbox.end();
  }
  if (!all_done) return std::nullopt;

  Reply reply = recipients[0]->inbox.front();
  int worst = 0;
  for (const auto& member : recipients) {
    const v1::Report& own = EndOf(task, *member)->report;
    const auto code = static_cast<absl::StatusCode>(own.error_code());
    const int weight = IsInterruption(code) ? 1 : 2;
    if (code == absl::StatusCode::kOk || weight <= worst) continue;
    worst = weight;
    reply.report.set_error_code(own.error_code());
    reply.report.set_error_message(
        absl::StrFormat("%s (on worker %s)", own.error_message(), member->process.name()));
  }
  // A job that some can load is not at fault: those who cannot lack its data, or the memory.
  const auto code_of = [&](const auto& member) {
    return static_cast<absl::StatusCode>(EndOf(task, *member)->report.error_code());
  };
  if (task.has_load() && worst == 2 &&
      std::ranges::count(recipients, absl::StatusCode::kOk, code_of) > 0) {
    for (const auto& member : recipients) {
      if (code_of(member) == absl::StatusCode::kOk || IsInterruption(code_of(member))) continue;
      member->Dismiss(absl::InternalError(
          "it turned this worker away, since it cannot load a job that the others can: " +
          EndOf(task, *member)->report.error_message()));
    }
    reply.report.set_error_code(static_cast<int>(absl::StatusCode::kUnavailable));
    worst = 1;
  }
  // After an interruption all reports stay, to come as old ones.
  if (worst != 1) {
    for (const auto& member : recipients)
      member->inbox.erase(member->inbox.begin(), std::next(EndOf(task, *member)));
  }
  return reply;
}

}  // namespace samesum

#include "model/graph/program.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <span>

#include "kernels/float_mode.h"

namespace samesum {

namespace {

PassPlan::Again WhatToComputeAgain(const Graph& graph, const Device& device, bool shared) {
  using enum PassPlan::Again;
  constexpr int64_t kMostKeptFloats = (int64_t{2} << 30) / sizeof(float);
  if (graph.job.has_recompute()) return graph.job.recompute() ? kBlocks : kNothing;
  // A thread's own pass stays in the cache, where keeping a value costs nothing.
  const PassPlan::Again least = shared ? kCheapValues : kNothing;
  return PassPlan(graph, device, PassPlan::kTraining, least).floats_per_row() >
                 kMostKeptFloats / std::min(graph.job.grain(), graph.job.batch_size())
             ? kBlocks
             : least;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Program>> Program::Create(const Graph& graph, const Device& device,
                                                         Options options) {
  const auto [shared, decoding, parameters_in_turn] = options;
  std::unique_ptr<Program> program(new Program(graph, device));
  if (decoding) {
    program->plans_.assign(PassPlan::kModes, PassPlan(graph, device, PassPlan::kForward));
  } else {
    const PassPlan::Again again = WhatToComputeAgain(graph, device, shared);
    for (const auto mode : {PassPlan::kTraining, PassPlan::kObserved, PassPlan::kForward})
      program->plans_.emplace_back(graph, device, mode, again);
  }
  program->states_.resize(graph.nodes.size() + 1);
  program->parameters_.resize(graph.nodes.size() + 1);
  std::map<std::pair<std::vector<int64_t>, bool>, size_t> first_users;
  for (size_t index = 1; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    program->parameters_[index].resize(node.parameters.size());
    const bool input_gradients = !decoding && graph.nodes[node.inputs[0]].trained;
    if (const std::vector<int64_t> key = node.op->StateKey(); parameters_in_turn && !key.empty()) {
      const size_t first = first_users.try_emplace({key, input_gradients}, index).first->second;
      program->states_[index] = program->states_[first];
      if (first != index) continue;
    }
    ASSIGN_OR_RETURN(program->states_[index],
                     node.op->Prepare(device, {input_gradients, shared, decoding}));
  }
  return program;
}

int64_t Program::floats_per_row() const {
  return std::ranges::max_element(plans_, {}, &PassPlan::floats_per_row)->floats_per_row();
}

void Program::SetParameters(Team& team, absl::FunctionRef<float*(int)> place_of) {
  for (size_t node = 1; node < graph_.nodes.size(); ++node) {
    std::ranges::transform(graph_.nodes[node].parameters, parameters_[node].begin(), place_of);
  }
  const auto call = [&](void (ops::OperatorState::*method)(std::span<float* const>, Share)) {
    team.Run([&](Share share) {
      const FloatMode mode;
      for (size_t node = 1; node < graph_.nodes.size(); ++node) {
        if (states_[node]) (*states_[node].*method)(parameters_[node], share);
      }
    });
  };
  if (std::ranges::any_of(graph_.parameters, &Parameter::finished_by_operator))
    call(&ops::OperatorState::DeriveParameters);
  call(&ops::OperatorState::SetParameters);
}

void Program::SetParametersOf(int node, const PassThreads& threads,
                              absl::FunctionRef<float*(int)> place_of) {
  const std::vector<int>& own = graph_.nodes[node].parameters;
  std::ranges::transform(own, parameters_[node].begin(), place_of);
  ops::OperatorState* const state = states_[node].get();
  if (state == nullptr) return;
  if (std::ranges::any_of(own, [&](int i) { return graph_.parameters[i].finished_by_operator; }))
    threads.Run([&](Share share) { state->DeriveParameters(parameters_[node], share); });
  threads.Run([&](Share share) { state->SetParameters(parameters_[node], share); });
}

}  // namespace samesum

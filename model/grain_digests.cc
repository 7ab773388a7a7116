#include "model/grain_digests.h"

#include <algorithm>

namespace samesum {

GrainDigests::GrainDigests(const Graph& graph, const Layout& layout, const Device& device)
    : graph_(&graph), device_(&device), kept_parts_(graph.nodes.size()) {
  const auto add = [&](const std::string& tensor, int64_t offset, int64_t size) {
    parts_.push_back({tensor, offset, size, blocks_});
    blocks_ += CeilDiv(size, kDigestBlock);
  };
  const int64_t rows = std::min(graph.job.grain(), graph.job.batch_size());
  add("loss", Layout::kLoss, 1);
  // The last layer first, where a fault in the backward pass has had the least room to spread.
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (layout.deferred[index]) {
      kept_parts_[index] = parts_.size();
      add("input of " + node.name, -1, rows * node.window.in_size());
      add("output gradient of " + node.name, -1, rows * node.window.out_size());
      continue;
    }
    for (const int i : node.parameters) {
      add(GradientName(graph.parameters[i]), layout.offsets[i], graph.parameters[i].size());
    }
  }
}

void GrainDigests::Add(int64_t grain, bool owner) {
  digests_.resize(audits_.size() * blocks_);
  audits_.push_back({grain, owner});
  digests_.resize(audits_.size() * blocks_);  // Zeros, also where a short grain leaves blocks out.
}

void GrainDigests::Hash(size_t audit, const Part& part, int64_t size, float* values) {
  device_->Check(size, values, unwanted_);
  device_->DigestBlocks(size, values, &digests_[audit * blocks_ + part.first_block]);
}

void GrainDigests::HashKept(size_t audit, int node, int64_t rows, float* x, float* dy) {
  const Window& window = graph_->nodes[node].window;
  Hash(audit, parts_[kept_parts_[node]], rows * window.in_size(), x);
  Hash(audit, parts_[kept_parts_[node] + 1], rows * window.out_size(), dy);
}

void GrainDigests::HashSum(size_t audit, float* sum) {
  for (const Part& part : parts_) {
    if (part.offset >= 0) Hash(audit, part, part.size, sum + part.offset);
  }
}

uint64_t GrainDigests::BalanceOf(size_t audit) const {
  const uint64_t both[] = {static_cast<uint64_t>(audits_[audit].grain),
                           CombineDigests(std::span(digests_).subspan(audit * blocks_, blocks_))};
  return audits_[audit].owner ? CombineDigests(both) : -CombineDigests(both);
}

void GrainDigests::Exhibit(size_t audit, int thread, Evidence& evidence) const {
  const int64_t grain = audits_[audit].grain;
  for (const Part& part : parts_) {
    const auto blocks = std::span(digests_).subspan(audit * blocks_ + part.first_block,
                                                    CeilDiv(part.size, kDigestBlock));
    evidence.push_back({part.tensor, {grain, grain + 1}, thread, CombineDigests(blocks)});
  }
}

}  // namespace samesum

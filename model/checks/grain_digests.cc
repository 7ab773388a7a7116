#include "model/checks/grain_digests.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "model/checks/rechecks.h"

namespace samesum {

GrainDigests::GrainDigests(const Graph& graph, const Layout& layout, const Device& device,
                           PassThreads threads)
    : graph_(graph),
      layout_(layout),
      device_(device),
      threads_(threads),
      first_parts_(graph.nodes.size()) {
  const auto add = [&](const std::string& tensor, int64_t size) {
    parts_.push_back({tensor, {blocks_, blocks_ + CeilDiv(size, kDigestBlock)}});
    blocks_ = parts_.back().blocks.end;
  };
  const int64_t rows = std::min(graph.job.grain(), graph.job.batch_size());
  HashesRows(0) ? add("losses", rows) : add(layout.blocks[0].arrays[0].name, 1);
  // The last layer first, where a fault in the backward pass has had the least room to spread.
  for (int index = static_cast<int>(graph.nodes.size()) - 1; index > 0; --index) {
    const Node& node = graph.nodes[index];
    first_parts_[index] = parts_.size();
    if (node.has_gradients && HashesRows(index)) {
      if (node.signature().needs_inputs)
        add("input of " + node.name, rows * node.signature().inputs[0].size());
      add("output gradient of " + node.name, rows * node.size());
    } else {
      for (const Layout::Array& array : layout.blocks[index].arrays)
        add(array.name, array.range.size());
    }
  }
}

void GrainDigests::Add(int64_t grain, bool owner) {
  digests_.resize(audits_.size() * blocks_);
  audits_.push_back({grain, owner});
  digests_.resize(audits_.size() * blocks_);  // Zeros, also where a short grain leaves blocks out.
}

void GrainDigests::HashRows(size_t audit, int node, const View& x, const View& dy) {
  size_t part = first_parts_[node];
  if (node > 0 && graph_.nodes[node].signature().needs_inputs) {
    if (x.element == Element::kFloat32) {
      HashInShares(device_, threads_, std::span(x.floats(), x.size()), DigestsOf(audit, part++));
    } else {
      device_.DigestBlocks(x.size(), static_cast<const float*>(x.data), DigestsOf(audit, part++));
    }
  }
  HashInShares(device_, threads_, std::span(dy.floats(), dy.size()), DigestsOf(audit, part));
}

void GrainDigests::HashBlock(size_t audit, int node, float* first) {
  const Layout::Block& block = layout_.blocks[node];
  size_t part = first_parts_[node];
  for (const auto& [name, range, index] : block.arrays) {
    HashInShares(device_, threads_,
                 std::span(first + (range.begin - block.range.begin), range.size()),
                 DigestsOf(audit, part++));
  }
}

uint64_t GrainDigests::BalanceOf(size_t audit) const {
  const uint64_t both[] = {static_cast<uint64_t>(audits_[audit].grain),
                           CombineDigests(std::span(digests_).subspan(audit * blocks_, blocks_))};
  return audits_[audit].owner ? CombineDigests(both) : -CombineDigests(both);
}

void GrainDigests::AddTo(Evidence& evidence, size_t audit, std::optional<int> thread) const {
  const int64_t grain = audits_[audit].grain;
  for (const auto& [tensor, blocks] : parts_) {
    evidence.push_back({tensor,
                        {grain, grain + 1},
                        thread,
                        CombineDigests(std::span(digests_).subspan(audit * blocks_ + blocks.begin,
                                                                   blocks.size()))});
  }
}

}  // namespace samesum

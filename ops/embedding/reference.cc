#include <algorithm>
#include <cstdint>
#include <set>

#include "kernels/reference/sums.h"
#include "ops/embedding/kernels.h"

namespace samesum::ops {

void Reference(const LookupGradient& in) {
  for (const int32_t id : std::set<int32_t>(in.ids, in.ids + in.lines)) {
    if (id < in.wanted.begin || id >= in.wanted.end) continue;
    for (int64_t i = 0; i < in.width; ++i) {
      in.table[id * in.width + i] =
          reference::Tree(CeilDiv(in.lines, in.grain_lines), [&](int64_t grain) {
            float sum = 0;
            const int64_t end = std::min((grain + 1) * in.grain_lines, in.lines);
            for (int64_t line = grain * in.grain_lines; line < end; ++line) {
              if (in.ids[line] == id) sum += in.dy[line * in.width + i];
            }
            return sum;
          });
    }
  }
}

}  // namespace samesum::ops

// A processor takes each instruction over a block of elements, so that reading it costs little.

template <typename T>
class BlockEvaluator {
 public:
  // A formula's usual dozen of registers then stays in the L1 cache.
  static constexpr int64_t kBlock = 2048 / sizeof(T);

  // No block will have more than `longest` elements.
  BlockEvaluator(const Formula<T>& formula, int64_t longest) : program_(formula.program) {
    thread_local simd::Scratch<T> scratch;
    memory_ = scratch.Get(kOperands * kPitch);
    for (int i = 0; i < Program::kRegisters + program_.constants; ++i) operands_[i] = Own(i);
    for (int i = 0; i < program_.constants; ++i)
      std::fill_n(Own(Program::kRegisters + i), std::min(longest, kBlock), formula.constants[i]);
  }

  // Sets the arrays that blocks come from. Both must last until the next call.
  void Walk(const Axes& axes, const StridedArray* inputs) {
    axes_ = &axes;
    inputs_ = inputs;
    std::fill_n(repeated_, program_.inputs, 0);
  }

  // At most kBlock elements.
  void Evaluate(Range elements) {
    count_ = elements.size();
    first_ = axes_->PlaceOf(elements.begin);
    for (int i = 0; i < program_.inputs; ++i) Load(i);
    for (const Program::Instruction& step : std::span(program_.instructions, program_.length))
      Execute(step.code, operands_[step.a], operands_[step.b], operands_[step.c], Own(step.to));
  }

  T* Result(int i) { return Own(program_.result_registers[i]); }

  void Store(int result, const StridedArray& output) {
    const T* const values = Result(result);
    WithWritable(output.format, output.data, [&](auto* data) HWY_ATTR {
      ForEachRun(output, [&](int64_t at, int64_t n, int64_t offset, int64_t stride) HWY_ATTR {
        const T* const from = values + at;
        auto* const to = data + offset;
        if (stride == 1 && n == count_) Prefetch(to + n, n);
        if (stride == 1) return Across(n, [=](int64_t i) HWY_ATTR { StoreValue(from[i], to[i]); });
        for (int64_t i = 0; i < n; ++i) StoreValue(from[i], to[i * stride]);
      });
    });
  }

 private:
  static constexpr int kOperands = Program::kRegisters + Program::kMostConstants;
  // Registers a whole number of pages apart would get in each other's way.
  static constexpr int64_t kPitch = kBlock + 64 / sizeof(T);

  T* Own(int operand) const { return memory_ + operand * kPitch; }

  // The processor's own guesses stop while a block is worked on. No address can be a wrong one.
  template <typename Element>
  static HWY_INLINE void Prefetch(const Element* next, int64_t n) {
    for (int64_t i = 0; i < n; i += 64 / sizeof(Element)) __builtin_prefetch(next + i, 0, 2);
  }

  // Whether the block's elements lie side by side in the array.
  bool IsDense(const StridedArray& array) const {
    int64_t inner = 1;
    int64_t before = 0;
    for (int64_t axis = axes_->count - 1; array.strides[axis] == inner; --axis) {
      before += first_[axis] * inner;
      inner *= axes_->sizes[axis];
      if (before + count_ <= inner) return true;
    }
    return false;
  }

  // Calls `use(place in the block, length, offset, stride)` for the block's runs in the array.
  template <class Use>
  HWY_INLINE void ForEachRun(const StridedArray& array, Use use) const {
    const int64_t last = axes_->count - 1;
    const bool dense = IsDense(array);
    Place place = first_;
    int64_t offset = array.OffsetOf(*axes_, place);
    for (int64_t at = 0;;) {
      const int64_t n = dense ? count_ : std::min(count_ - at, axes_->last() - place[last]);
      use(at, n, offset, array.strides[last]);
      if ((at += n) == count_) return;
      offset -= std::exchange(place[last], 0) * array.strides[last];
      int64_t axis = last - 1;
      for (; place[axis] + 1 == axes_->sizes[axis]; --axis)
        offset -= std::exchange(place[axis], 0) * array.strides[axis];
      ++place[axis];
      offset += array.strides[axis];
    }
  }

  void Load(int input) {
    const StridedArray& array = inputs_[input];
    constexpr Format kOwn = std::is_same_v<T, float> ? Format::kFloat32 : Format::kFloat64;
    if (array.format == kOwn && IsDense(array)) {
      operands_[input] = static_cast<const T*>(array.data) + array.OffsetOf(*axes_, first_);
      return Prefetch(operands_[input] + count_, count_);
    }
    // One that is the same in every line, such as a bias, may be there from the last block.
    const int64_t last = axes_->count - 1;
    const bool repeats =
        first_[last] == 0 && std::all_of(array.strides.begin(), array.strides.begin() + last,
                                         [](int64_t stride) { return stride == 0; });
    T* const values = Own(input);
    operands_[input] = values;
    if (repeats && repeated_[input] >= count_) return;
    repeated_[input] = repeats ? count_ : 0;
    WithReadable(array.format, array.data, [&](const auto* data) HWY_ATTR {
      ForEachRun(array, [&](int64_t at, int64_t n, int64_t offset, int64_t stride) HWY_ATTR {
        const auto* const from = data + offset;
        T* const to = values + at;
        if (stride == 1) return Across(n, [=](int64_t i) HWY_ATTR { to[i] = ValueOf<T>(from[i]); });
        if (stride == 0)
          return Across(n, [=, x = ValueOf<T>(*from)](int64_t i) HWY_ATTR { to[i] = x; });
        for (int64_t i = 0; i < n; ++i) to[i] = ValueOf<T>(from[i * stride]);
      });
    });
  }

  void Execute(Code code, const T* a, const T* b, const T* c, T* to) const {
    const int64_t n = count_;
    if constexpr (std::is_same_v<T, float>) {
      if (code == Code::kExp) return ExpOfArray(n, a, to);
      if (code == Code::kLog)
        return MapWidened(
            n, to, [](Widened x) HWY_ATTR { return VectorLog(x); }, a);
      if (code == Code::kLog1p)
        return MapWidened(
            n, to, [](Widened x) HWY_ATTR { return VectorLog1p(x); }, a);
      if (code == Code::kTanh)
        return MapWidened(
            n, to, [](Widened x) HWY_ATTR { return VectorTanh(x); }, a);
    }
    WithInstruction<T>(code, [=](auto function) HWY_ATTR {
      Across(n, [=](int64_t i) HWY_ATTR { to[i] = function(a[i], b[i], c[i]); });
    });
  }

  const Program& program_;
  T* memory_;
  const T* operands_[kOperands];
  int64_t repeated_[Program::kMostInputs];  // How many values of such an input are loaded.
  const Axes* axes_ = nullptr;
  const StridedArray* inputs_ = nullptr;
  Place first_{};
  int64_t count_ = 0;
};

template <typename T>
void StoreInBlocks(const StoreFormula<T>& in) {
  constexpr int64_t kBlock = BlockEvaluator<T>::kBlock;
  BlockEvaluator<T> evaluator(in, in.elements.size());
  evaluator.Walk(in.axes, in.inputs);
  // A block is whole lines, or a part of one.
  const int64_t line = in.axes.last();
  for (int64_t at = in.elements.begin; at < in.elements.end;) {
    const int64_t begun = at % line;
    const int64_t n =
        begun == 0 && line < kBlock ? kBlock / line * line : std::min(kBlock, line - begun);
    const int64_t end = std::min(at + n, in.elements.end);
    evaluator.Evaluate({std::exchange(at, end), end});
    for (int i = 0; i < in.program.results; ++i) evaluator.Store(i, in.outputs[i]);
  }
}

// The trees of neighbouring places are taken side by side, or else one place's along its leaves.
template <typename T>
class BlockReducer {
 public:
  explicit BlockReducer(const ReduceFormula<T>& in)
      : in_(in), evaluator_(in, in.sums.size() * std::min(in.part_leaves, in.leaves())) {
    thread_local simd::Scratch<T> scratch;
    waiting_ = scratch.Get(in.kMostResults * in.kMostDepth * kBlock);
  }

  void Run() {
    const int64_t places = in_.places();
    const int64_t line = GoesSideBySide() ? in_.axes.sizes[in_.kept_axes - 1] : 1;
    evaluator_.Walk(in_.axes, in_.inputs);
    for (int64_t sum = in_.sums.begin; sum < in_.sums.end;) {
      const int64_t place = sum % places;
      const int64_t width = std::min({kBlock, line - place % line, in_.sums.end - sum});
      if (line > 1) WalkColumns(place % line, width);
      Reduce(in_.LeavesOf(sum / places).Shifted(place / line * in_.leaves()), width, sum);
      sum += width;
    }
  }

 private:
  static constexpr int64_t kBlock = BlockEvaluator<T>::kBlock;

  bool GoesSideBySide() const {
    const int64_t kept = in_.kept_axes - 1;
    const StridedArray& first = in_.inputs[0];
    if (in_.leaves() < 16) return in_.axes.sizes[kept] > in_.leaves();
    return first.strides[kept] != 0 && first.strides[kept] < first.strides[in_.axes.count - 1];
  }

  // Moves `width` places of the last kept axis behind all other axes.
  void WalkColumns(int64_t first, int64_t width) {
    const auto move = [&](Place& place) {
      std::rotate(place.begin() + in_.kept_axes - 1, place.begin() + in_.kept_axes,
                  place.begin() + in_.axes.count);
    };
    axes_ = in_.axes;
    axes_.sizes[in_.kept_axes - 1] = width;
    move(axes_.sizes);
    for (int i = 0; i < in_.program.inputs; ++i) {
      StridedArray& array = inputs_[i] = in_.inputs[i];
      WithReadable(array.format, array.data, [&](auto* data) {
        array.data = data + first * array.strides[in_.kept_axes - 1];
      });
      move(array.strides);
    }
    evaluator_.Walk(axes_, inputs_);
  }

  void Reduce(Range leaves, int64_t width, int64_t sum) {
    const auto rows = static_cast<int64_t>(std::bit_floor<uint64_t>(kBlock / width));
    const int64_t blocks = CeilDiv(leaves.size(), rows);
    int depth = 0;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = leaves.begin + block * rows;
      const int64_t count = std::min(rows, leaves.end - first);
      evaluator_.Evaluate({first * width, (first + count) * width});
      const int merges = MergesAfter(block, blocks);
      for (int i = 0; i < in_.program.results; ++i) {
        T* top = evaluator_.Result(i);
        ReduceRows(count, width, top);
        for (int level = depth - 1; level >= depth - merges; --level)
          Combine(width, Waiting(i, level), std::exchange(top, Waiting(i, level)));
        if (merges == 0) std::copy_n(top, width, Waiting(i, depth));
      }
      depth += 1 - merges;
    }
    for (int i = 0; i < in_.program.results; ++i)
      std::copy_n(Waiting(i, 0), width, in_.outputs[i] + sum);
  }

  // Leaves the tree over the rows in the first.
  void ReduceRows(int64_t rows, int64_t width, T* values) const {
    if constexpr (std::is_same_v<T, float>) {
      if (width == 1 && in_.op == Op::kSum) {
        values[0] = TreeOf(rows, values);
        return;
      }
    }
    if (in_.op == Op::kMax || in_.op == Op::kMin) {
      // Any order gives the same, and this one fills the vectors.
      for (; rows > 1; rows = (rows + 1) / 2)
        Combine(rows / 2 * width, values, values + (rows + 1) / 2 * width);
      return;
    }
    for (int64_t apart = 1; apart < rows; apart *= 2) {
      for (int64_t row = 0; row + apart < rows; row += 2 * apart)
        Combine(width, values + row * width, values + (row + apart) * width);
    }
  }

  HWY_INLINE void Combine(int64_t n, T* left, const T* right) const {
    WithCombination<T>(in_.op, [=](auto combine) HWY_ATTR {
      Across(n, [=](int64_t i) HWY_ATTR { left[i] = combine(left[i], right[i]); });
    });
  }

  T* Waiting(int result, int level) const {
    return waiting_ + (level * in_.kMostResults + result) * kBlock;
  }

  const ReduceFormula<T>& in_;
  BlockEvaluator<T> evaluator_;
  T* waiting_;
  Axes axes_{};
  StridedArray inputs_[Program::kMostInputs];
};

void Run(const StoreFormula32& in) { StoreInBlocks(in); }
void Run(const StoreFormula64& in) { StoreInBlocks(in); }
void Run(const ReduceFormula32& in) { BlockReducer(in).Run(); }
void Run(const ReduceFormula64& in) { BlockReducer(in).Run(); }

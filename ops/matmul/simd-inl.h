void Run(const MatrixProducts& in) {
  thread_local std::vector<simd::Chain> chains;
  chains.clear();
  simd::AppendDot(in.terms, 0, chains);
  // Whole matrices are shared out while each share gets as many. The others are cut up.
  const int64_t whole = in.matrices / in.share.count * in.share.count;
  const bool large = in.rows >= 64 && in.columns >= 128 && in.terms >= 32;
  const auto multiply = [&](int64_t matrix, Share share) {
    const float* const a = in.a.At(matrix, 0, 0);
    float* const c = in.c + matrix * in.rows * in.columns;
    if (large) {
      return simd::MultiplyLarge(*in.tiles,
                                 {in.rows,
                                  in.columns,
                                  chains,
                                  {a, in.a.row_stride, in.a.column_stride},
                                  {in.b.At(matrix, 0, 0), in.b.row_stride, in.b.column_stride},
                                  in.bias,
                                  c},
                                 share);
    }
    const bool by_rows = in.rows > in.columns;
    const Range rows = (by_rows ? share : Share()).Of(in.rows);
    const Range columns = simd::UnitsOf(by_rows ? Share() : share, in.columns, kLanes);
    if (rows.empty() || columns.empty()) return;
    simd::Contract(*in.tiles, {.a = a + rows.begin * in.a.row_stride,
                               .a_rows = simd::Grid::Line(rows.size(), in.a.row_stride),
                               .a_terms = simd::Grid::Line(in.terms, in.a.column_stride),
                               .b = {in.b.At(matrix, 0, columns.begin),
                                     simd::Grid::Line(in.terms, in.b.row_stride), columns.size(),
                                     in.b.column_stride},
                               .chains = chains,
                               .c = c + rows.begin * in.columns + columns.begin,
                               .c_rows = simd::Grid::Line(rows.size(), in.columns),
                               .bias = in.bias != nullptr ? in.bias + columns.begin : nullptr});
  };
  const Range mine = in.share.Of(whole);
  for (int64_t matrix = mine.begin; matrix < mine.end; ++matrix) multiply(matrix, Share());
  for (int64_t matrix = whole; matrix < in.matrices; ++matrix) multiply(matrix, in.share);
}

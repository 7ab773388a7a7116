// It uses `dx` for its terms before it writes the derivative there.
void Run(const SoftmaxLoss& in) {
  for (int64_t row = 0; row < in.rows; ++row) {
    // Whichever element wins against a NaN, that NaN reaches the sum, and from there every output.
    const float* const x = in.x + row * in.n;
    const float largest = *std::max_element(x, x + in.n);
    float* const z = in.dx + row * in.n;
    Across(in.n, [=](int64_t i) HWY_ATTR { z[i] = x[i] - largest; });
    in.losses[row] = z[static_cast<int64_t>(in.labels[row])];
  }
  ExpOfArray(in.rows * in.n, in.dx, in.dx);
  for (int64_t row = 0; row < in.rows; ++row) {
    float* const dx = in.dx + row * in.n;
    const float sum = TreeOf(in.n, dx);
    in.losses[row] = Log(sum) - in.losses[row];
    DivideArray(in.n, sum, dx);
    dx[static_cast<int64_t>(in.labels[row])] -= 1;
  }
}

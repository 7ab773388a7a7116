void Run(const PairProducts& in) { Across(in.n, in); }

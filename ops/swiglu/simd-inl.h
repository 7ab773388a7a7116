void Run(const Swiglu& in) { Across(in.n, in); }
void Run(const SwigluGradient& in) { Across(in.n, in); }

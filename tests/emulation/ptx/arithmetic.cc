// The instructions in which each lane computes from its own registers.

#include <cmath>
#include <limits>
#include <utility>

#include "tests/emulation/ptx/instructions.h"
#include "tests/emulation/ptx/warp.h"

namespace emulation::ptx {
namespace {

// Every lane computes, so that the loop is vectorised, and Commit keeps those that take part.
template <typename Formula, typename... Inputs, size_t... kIndex>
void Compute(Warp& warp, const Operation& operation, std::index_sequence<kIndex...>) {
  const Register* const in[] = {&warp.In(operation.slots[1 + kIndex])...};
  Register out;
  for (int lane = 0; lane < kLanes; ++lane) {
    out.Set(lane, Formula()(in[kIndex]->template Get<Inputs>(lane)...));
  }
  warp.Commit(operation.slots[0], out, sizeof(std::invoke_result_t<Formula, Inputs...>));
}

template <typename Formula, typename Result, typename... Inputs>
constexpr auto Lanewise(Result (Formula::*)(Inputs...) const) {
  return std::pair(
      +[](Warp& warp, const Operation& operation) {
        Compute<Formula, Inputs...>(warp, operation, std::index_sequence_for<Inputs...>());
      },
      sizeof...(Inputs));
}

// Adds the instructions of some types, such as "s32" and "u32".
class Family {
 public:
  Family(InstructionSet& set, std::initializer_list<const char*> types)
      : set_(set), types_(types) {}

  // The formula's parameters say how the operands are read.
  template <typename Formula>
  void operator()(const char* opcode, Formula, const char* operands = nullptr) const {
    constexpr auto kLanewise = Lanewise(&Formula::operator());
    Add(opcode, kLanewise.first, kLanewise.second, operands);
  }

 private:
  [[gnu::noinline]] void Add(const char* opcode, decltype(Operation::run) run, size_t inputs,
                             const char* operands) const {
    const std::string plain = std::string("_,_,_,_,_").substr(0, 1 + 2 * inputs);
    for (const char* const type : types_) {
      set_[std::string(opcode) + "." + type + " " + (operands != nullptr ? operands : plain)] = {
          run};
    }
  }

  InstructionSet& set_;
  std::vector<const char*> types_;
};

// A GPU's float32 arithmetic has one NaN, whatever went in.
float OnGpu(float x) { return std::isnan(x) ? std::bit_cast<float>(0x7FFFFFFFU) : x; }
double OnGpu(double x) { return x; }

template <typename T>
inline constexpr uint32_t kBits = 8 * sizeof(T);

// For unsigned T. In a type that C++ does not promote to a signed one.
template <typename T>
using Wrapping = decltype(T() + 0U);

// What does not depend on a sign, and so serves all three types of a size.
template <typename T>
void AddBitwise(const Family& add) {
  using W = Wrapping<T>;
  add("mov", [](T a) { return a; });
  add("selp", [](T a, T b, uint32_t p) { return (p & 1) != 0 ? a : b; });
  add("add", [](T a, T b) -> T { return W{a} + b; });
  add("sub", [](T a, T b) -> T { return W{a} - b; });
  add("neg", [](T a) -> T { return -W{a}; });
  add("mul.lo", [](T a, T b) -> T { return W{a} * b; });
  add("mad.lo", [](T a, T b, T c) -> T { return W{a} * b + c; });
  add("and", [](T a, T b) -> T { return a & b; });
  add("or", [](T a, T b) -> T { return a | b; });
  add("xor", [](T a, T b) -> T { return a ^ b; });
  add("not", [](T a) -> T { return ~a; });
  add("shl", [](T a, uint32_t n) -> T { return n < kBits<T> ? W{a} << n : 0; });
  add("setp.eq", [](T a, T b) { return a == b; });
  add("setp.ne", [](T a, T b) { return a != b; });
}

template <typename T>
void AddBitFields(const Family& add) {
  add("popc", [](T a) { return std::popcount(a); });
  add("clz", [](T a) { return std::countl_zero(a); });
  add("bfi", [](T field, T base, uint8_t at, uint8_t length) -> T {
    if (at >= kBits<T>) return base;
    const T mask = (length < kBits<T> ? (T{1} << length) - 1 : ~T{0}) << at;
    return (base & ~mask) | (field << at & mask);
  });
}

template <typename T>
void AddOrder(const Family& add) {
  add("setp.lt", [](T a, T b) { return a < b; });
  add("setp.le", [](T a, T b) { return a <= b; });
  add("setp.gt", [](T a, T b) { return a > b; });
  add("setp.ge", [](T a, T b) { return a >= b; });
}

// `Twice` has twice the bits.
template <typename T, typename Twice>
void AddInteger(const Family& add) {
  AddOrder<T>(add);
  add("min", [](T a, T b) { return a < b ? a : b; });
  add("max", [](T a, T b) { return a > b ? a : b; });
  add("shr", [](T a, uint32_t n) -> T { return n < kBits<T> ? a >> n : a >> (kBits<T> - 1) >> 1; });
  add("mul.hi", [](T a, T b) { return static_cast<T>(Twice{a} * b >> kBits<T>); });
  if constexpr (sizeof(T) < 8) add("mul.wide", [](T a, T b) -> Twice { return Twice{a} * b; });
  // A GPU does not trap. What it gives for a divisor of 0 is not specified.
  add("div", [](T a, T b) { return static_cast<T>(b == 0 ? -1 : Twice{a} / b); });
  add("rem", [](T a, T b) { return static_cast<T>(b == 0 ? -1 : Twice{a} % b); });
}

template <typename T, typename Bits>
void AddFloat(const Family& add) {
  AddOrder<T>(add);
  add("mov", [](Bits a) { return a; });
  add("selp", [](Bits a, Bits b, uint32_t p) { return (p & 1) != 0 ? a : b; });
  add("add.rn", [](T a, T b) { return OnGpu(a + b); });
  add("sub.rn", [](T a, T b) { return OnGpu(a - b); });
  add("mul.rn", [](T a, T b) { return OnGpu(a * b); });
  add("div.rn", [](T a, T b) { return OnGpu(a / b); });
  add("rcp.rn", [](T a) { return OnGpu(1 / a); });
  add("fma.rn", [](T a, T b, T c) { return OnGpu(std::fma(a, b, c)); });
  add("sqrt.rn", [](T a) { return OnGpu(std::sqrt(a)); });
  add("abs", [](T a) { return OnGpu(std::abs(a)); });
  add("neg", [](T a) { return OnGpu(-a); });
  // A NaN loses to a number, and -0 to +0.
  add("max", [](T a, T b) {
    return OnGpu(std::isnan(a) || b > a || (b == a && std::signbit(a)) ? b : a);
  });
  add("copysign", [](T sign, T magnitude) { return std::copysign(magnitude, sign); });
  add("setp.eq", [](T a, T b) { return a == b; });
  add("setp.neu", [](T a, T b) { return a != b; });
  add("setp.ltu", [](T a, T b) { return !(a >= b); });
  add("setp.leu", [](T a, T b) { return !(a > b); });
  add("setp.gtu", [](T a, T b) { return !(a <= b); });
  add("setp.geu", [](T a, T b) { return !(a < b); });
  add("setp.nan", [](T a, T b) { return std::isunordered(a, b); });
  add(sizeof(T) == 4 ? "cvt.rpi.f32" : "cvt.rpi.f64", [](T a) { return OnGpu(std::ceil(a)); });
  add(sizeof(T) == 4 ? "cvt.rmi.f32" : "cvt.rmi.f64", [](T a) { return OnGpu(std::floor(a)); });
  add(sizeof(T) == 4 ? "cvt.rni.f32" : "cvt.rni.f64", [](T a) { return OnGpu(std::rint(a)); });
  add("cvt.rzi.s64", [](T a) {
    return std::abs(a) < 0x1p63 ? static_cast<int64_t>(a) : a > 0 ? INT64_MAX : INT64_MIN;
  });
}

// The register of a result may be wider than its type, and is then filled by that type's sign.
template <typename From>
void AddConversions(const Family& add) {
  add("cvt.s16", [](From a) -> int64_t { return static_cast<int16_t>(a); });
  add("cvt.u16", [](From a) -> uint64_t { return static_cast<uint16_t>(a); });
  add("cvt.s32", [](From a) -> int64_t { return static_cast<int32_t>(a); });
  add("cvt.u32", [](From a) -> uint64_t { return static_cast<uint32_t>(a); });
  for (const char* const opcode : {"cvt.s64", "cvt.u64"}) {
    add(opcode, [](From a) { return static_cast<int64_t>(a); });
  }
  add("cvt.rn.f32", [](From a) { return static_cast<float>(a); });
  add("cvt.rn.f64", [](From a) { return static_cast<double>(a); });
}

// Each digit of `selector` picks a byte of b:a, or with its high bit, that byte's sign.
uint32_t Permute(uint32_t a, uint32_t b, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const uint32_t byte = ((selector & 4) != 0 ? b : a) >> 8 * (selector & 3) & 0xFF;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xFF : byte) << 8 * i;
  }
  return result;
}

template <typename Whole, typename Part>
void Unpack(Warp& warp, const Operation& operation) {
  constexpr int kParts = sizeof(Whole) / sizeof(Part);
  warp.ForEachLane([&](int lane) {
    const auto whole = warp.In(operation.slots[kParts]).Get<Whole>(lane);
    for (int i = 0; i < kParts; ++i) {
      warp.Out(operation.slots[i]).Set(lane, static_cast<Part>(whole >> kBits<Part> * i));
    }
  });
}

template <bool kWithCarry>
void AddAndCarry(Warp& warp, const Operation& operation) {
  warp.ForEachLane([&](int lane) {
    const __uint128_t sum = __uint128_t{warp.In(operation.slots[1]).Get<uint64_t>(lane)} +
                            warp.In(operation.slots[2]).Get<uint64_t>(lane) +
                            (kWithCarry ? warp.In(kCarry).low[lane] : 0);
    warp.Out(operation.slots[0]).Set(lane, static_cast<uint64_t>(sum));
    warp.Out(kCarry).Set(lane, static_cast<uint32_t>(sum >> 64));
  });
}

}  // namespace

void AddArithmetic(InstructionSet& set) {
  // A predicate is the lowest bit of its register.
  AddBitwise<uint16_t>({set, {"b16", "u16", "s16"}});
  AddBitwise<uint32_t>({set, {"b32", "u32", "s32", "pred"}});
  AddBitwise<uint64_t>({set, {"b64", "u64", "s64"}});
  AddBitFields<uint32_t>({set, {"b32"}});
  AddBitFields<uint64_t>({set, {"b64"}});
  AddInteger<int16_t, int32_t>({set, {"s16"}});
  AddInteger<uint16_t, uint32_t>({set, {"u16", "b16"}});
  AddInteger<int32_t, int64_t>({set, {"s32"}});
  AddInteger<uint32_t, uint64_t>({set, {"u32", "b32"}});
  AddInteger<int64_t, __int128_t>({set, {"s64"}});
  AddInteger<uint64_t, __uint128_t>({set, {"u64", "b64"}});
  AddFloat<float, uint32_t>({set, {"f32"}});
  AddFloat<double, uint64_t>({set, {"f64"}});
  AddConversions<int8_t>({set, {"s8"}});
  AddConversions<int16_t>({set, {"s16"}});
  AddConversions<uint16_t>({set, {"u16"}});
  AddConversions<int32_t>({set, {"s32"}});
  AddConversions<uint32_t>({set, {"u32"}});
  AddConversions<int64_t>({set, {"s64"}});
  AddConversions<uint64_t>({set, {"u64"}});
  Family(set, {"f32"})("cvt.f64", [](float a) { return double{a}; });
  Family(set, {"f64"})("cvt.rn.f32", [](double a) { return OnGpu(static_cast<float>(a)); });

  const Family words(set, {"b32"});
  words("prmt", [](uint32_t a, uint32_t b, uint32_t c) { return Permute(a, b, c); });
  words(
      "mov", [](uint16_t a, uint16_t b) { return uint32_t{b} << 16 | a; }, "_,{__}");
  Family(set, {"b64"})(
      "mov", [](uint32_t a, uint32_t b) { return uint64_t{b} << 32 | a; }, "_,{__}");
  set["mov.b32 {__},_"] = {Unpack<uint32_t, uint16_t>};
  set["mov.b64 {__},_"] = {Unpack<uint64_t, uint32_t>};
  set["add.cc.s64 _,_,_"] = {AddAndCarry<false>};
  set["addc.cc.s64 _,_,_"] = {AddAndCarry<true>};

  const Family addresses(set, {"u64"});
  for (const char* const opcode : {"cvta.global", "cvta.to.global"}) {
    addresses(opcode, [](uint64_t a) { return a; });
  }
  for (const char* const opcode : {"cvta.shared", "cvta.local", "cvta.param", "cvta.to.shared",
                                   "cvta.to.local", "cvta.to.param"}) {
    addresses(opcode, [](uint64_t a) { return a ^ Variable::kGenericBit; });
  }
}

}  // namespace emulation::ptx

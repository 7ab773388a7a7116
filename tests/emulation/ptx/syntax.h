// The text of a PTX file, as a tree. Nothing here knows what an instruction means.

#ifndef SAMESUM_TESTS_EMULATION_PTX_SYNTAX_H_
#define SAMESUM_TESTS_EMULATION_PTX_SYNTAX_H_

#include <cstdint>
#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace emulation::ptx {

// PTX that is not understood, or a kernel that does what a GPU would punish.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Operand {
  enum class Form : uint8_t {
    kPlain,    // a
    kVector,   // {a, b}, or a|b
    kList,     // (a, b)
    kAddress,  // [a+offset]
  };

  Form form = Form::kPlain;
  std::vector<std::string_view> words;  // Names and numbers.
  int64_t offset = 0;
};

// A place in the CUDA source, which -lineinfo gives.
struct SourceLine {
  int file = 0;
  int line = 0;
};

struct Instruction {
  std::string_view guard;  // The predicate, or empty.
  bool guard_negated = false;
  std::string_view opcode;
  std::vector<Operand> operands;
  int line = 0;  // In the PTX.
  SourceLine source;
};

// Of registers or memory.
struct Declaration {
  std::string_view space;  // Such as ".reg" or ".shared".
  std::string_view name;
  int64_t alignment = 0;
  int64_t bytes = 0;
  int numbered = 0;  // %r<3> declares %r0, %r1 and %r2.
};

struct Label {
  std::string_view name;
};
struct OpenScope {};
struct CloseScope {};

using Statement = std::variant<Instruction, Declaration, Label, OpenScope, CloseScope>;

struct Function {
  bool is_kernel = false;
  int threads = 0;  // From __launch_bounds__.
  std::vector<Declaration> results;
  std::vector<Declaration> parameters;
  std::vector<Statement> body;
};

struct Module {
  std::map<std::string_view, Function> functions;
  std::map<std::string_view, Declaration> variables;
  std::map<int, std::string_view> files;
};

// The module points into `text`.
Module Parse(std::string_view text);

// The bits of a number as PTX writes it: 7, -1, 0x10U, 0f3F800000 or 0d3FF0000000000000.
uint64_t BitsOfNumber(std::string_view word);

}  // namespace emulation::ptx

#endif  // SAMESUM_TESTS_EMULATION_PTX_SYNTAX_H_

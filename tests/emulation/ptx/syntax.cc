#include "tests/emulation/ptx/syntax.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

namespace emulation::ptx {
namespace {

// Words, quoted strings and single marks, without the comments.
class Tokens {
 public:
  explicit Tokens(std::string_view text) : rest_(text) { Advance(); }

  std::string_view next() const { return next_; }
  int line() const { return line_; }

  std::string_view Take() {
    if (next_.empty()) Fail("the file ends too soon");
    const std::string_view taken = next_;
    Advance();
    return taken;
  }

  bool TakeIf(std::string_view token) { return next_ == token && !Take().empty(); }

  void Expect(std::string_view token) {
    if (!TakeIf(token)) Fail("expected " + std::string(token) + ", not " + std::string(next_));
  }

  int TakeInt() { return static_cast<int>(BitsOfNumber(Take())); }

  void SkipLine(int line) {
    while (line_ == line && !next_.empty()) Advance();
  }

  void SkipPast(std::string_view token) {
    while (Take() != token) {
    }
  }

  [[noreturn]] void Fail(const std::string& why) const {
    throw Error("line " + std::to_string(line_) + " of the PTX: " + why);
  }

 private:
  static bool InWord(char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '$' || c == '%' || c == '.' || c == '-';
  }

  void Advance() {
    while (!rest_.empty() && (std::isspace(rest_[0]) != 0 || rest_.starts_with("//"))) {
      line_ += rest_[0] == '\n' ? 1 : 0;
      rest_.remove_prefix(rest_[0] == '/' ? std::min(rest_.find('\n'), rest_.size()) : 1);
    }
    size_t length = 0;
    while (length < rest_.size() && InWord(rest_[length])) ++length;
    if (length == 0) length = rest_.starts_with('"') ? rest_.find('"', 1) + 1 : 1;
    next_ = rest_.substr(0, length);
    rest_.remove_prefix(next_.size());
  }

  std::string_view rest_;
  std::string_view next_;
  int line_ = 1;
};

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(text) {}

  Module ParseModule() {
    Module module;
    while (!tokens_.next().empty()) {
      const int line = tokens_.line();
      if (IsSpace(tokens_.next())) {
        const Declaration variable = ParseDeclaration();
        module.variables[variable.name] = variable;
        tokens_.SkipPast(";");
      } else if (tokens_.TakeIf(".file")) {
        const int number = tokens_.TakeInt();
        const std::string_view quoted = tokens_.Take();
        module.files[number] = quoted.substr(1, quoted.size() - 2);
        tokens_.SkipLine(line);
      } else if (tokens_.TakeIf(".version") || tokens_.TakeIf(".target")) {
        tokens_.SkipLine(line);
      } else if (tokens_.TakeIf(".address_size")) {
        tokens_.Expect("64");
      } else if (tokens_.TakeIf(".section")) {  // For debuggers.
        tokens_.SkipPast("}");
      } else {
        ParseFunction(module);
      }
    }
    return module;
  }

 private:
  static bool IsSpace(std::string_view word) {
    return word == ".reg" || word == ".param" || word == ".local" || word == ".shared" ||
           word == ".global" || word == ".const";
  }

  // Calls `parse_one` for each item of a list, whose opening mark has been taken.
  template <typename ParseOne>
  void ParseItems(std::string_view closing, ParseOne parse_one) {
    if (tokens_.TakeIf(closing)) return;
    do {
      parse_one();
    } while (tokens_.TakeIf(","));
    tokens_.Expect(closing);
  }

  Declaration ParseDeclaration() {
    Declaration declared{.space = tokens_.Take()};
    if (tokens_.TakeIf(".align")) declared.alignment = tokens_.TakeInt();
    const std::string_view type = tokens_.Take();
    declared.bytes = type == ".pred" ? 1 : static_cast<int64_t>(BitsOfNumber(type.substr(2))) / 8;
    if (declared.alignment == 0) declared.alignment = declared.bytes;
    declared.name = tokens_.Take();
    if (tokens_.TakeIf("[")) {
      declared.bytes *= tokens_.TakeInt();
      tokens_.Expect("]");
    } else if (tokens_.TakeIf("<")) {
      declared.numbered = tokens_.TakeInt();
      tokens_.Expect(">");
    }
    return declared;
  }

  void ParseParameters(std::vector<Declaration>& list) {
    if (tokens_.TakeIf("(")) ParseItems(")", [&] { list.push_back(ParseDeclaration()); });
  }

  void ParseFunction(Module& module) {
    tokens_.TakeIf(".visible");
    Function function{.is_kernel = tokens_.TakeIf(".entry")};
    if (!function.is_kernel) tokens_.Expect(".func");
    ParseParameters(function.results);
    const std::string_view name = tokens_.Take();
    ParseParameters(function.parameters);
    if (tokens_.TakeIf(";")) return;  // Its definition follows.
    if (tokens_.TakeIf(".maxntid")) {
      function.threads = tokens_.TakeInt();
      while (tokens_.TakeIf(",")) tokens_.Expect("1");
    }
    if (tokens_.TakeIf(".minnctapersm")) tokens_.TakeInt();
    tokens_.Expect("{");
    function.body = ParseBody();
    module.functions[name] = std::move(function);
  }

  std::vector<Statement> ParseBody() {
    std::vector<Statement> body;
    SourceLine source;
    for (int depth = 0;;) {
      const int line = tokens_.line();
      if (tokens_.TakeIf("{")) {
        ++depth;
        body.emplace_back(OpenScope());
      } else if (tokens_.TakeIf("}")) {
        if (depth-- == 0) return body;
        body.emplace_back(CloseScope());
      } else if (tokens_.TakeIf(".loc")) {
        source = {tokens_.TakeInt(), tokens_.TakeInt()};
        tokens_.SkipLine(line);
      } else if (tokens_.TakeIf(".pragma")) {
        tokens_.SkipPast(";");
      } else if (IsSpace(tokens_.next())) {
        body.emplace_back(ParseDeclaration());
        tokens_.Expect(";");
      } else {
        body.push_back(ParseInstructionOrLabel(source));
      }
    }
  }

  Statement ParseInstructionOrLabel(SourceLine source) {
    Instruction instruction{.line = tokens_.line(), .source = source};
    if (tokens_.TakeIf("@")) {
      instruction.guard_negated = tokens_.TakeIf("!");
      instruction.guard = tokens_.Take();
    }
    instruction.opcode = tokens_.Take();
    if (tokens_.TakeIf(":")) return Label{instruction.opcode};
    ParseItems(";", [&] { instruction.operands.push_back(ParseOperand()); });
    return instruction;
  }

  Operand ParseOperand() {
    Operand operand;
    const auto take_word = [&] { operand.words.push_back(tokens_.Take()); };
    if (tokens_.TakeIf("{")) {
      operand.form = Operand::Form::kVector;
      ParseItems("}", take_word);
    } else if (tokens_.TakeIf("(")) {
      operand.form = Operand::Form::kList;
      ParseItems(")", take_word);
    } else if (tokens_.TakeIf("[")) {
      operand.form = Operand::Form::kAddress;
      take_word();
      if (tokens_.TakeIf("+")) operand.offset = static_cast<int64_t>(BitsOfNumber(tokens_.Take()));
      tokens_.Expect("]");
    } else {
      take_word();
      if (tokens_.TakeIf("|")) {
        operand.form = Operand::Form::kVector;
        take_word();
      }
    }
    return operand;
  }

  Tokens tokens_;
};

}  // namespace

Module Parse(std::string_view text) { return Parser(text).ParseModule(); }

uint64_t BitsOfNumber(std::string_view word) {
  std::string_view digits = word;
  const bool negative = digits.starts_with('-');
  if (negative) digits.remove_prefix(1);
  if (digits.ends_with('U')) digits.remove_suffix(1);
  const bool hex = digits.starts_with("0x") || digits.starts_with("0f") || digits.starts_with("0d");
  if (hex) digits.remove_prefix(2);
  const int base = hex ? 16 : digits.starts_with('0') ? 8 : 10;
  uint64_t bits = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, base);
  if (error != std::errc() || end != digits.end()) {
    throw Error(std::string(word) + " is not a number");
  }
  return negative ? -bits : bits;
}

}  // namespace emulation::ptx

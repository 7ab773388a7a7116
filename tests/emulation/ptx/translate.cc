// Gives names their registers and addresses, and puts each called function in the place of its
// call.

#include <algorithm>
#include <cctype>
#include <ranges>
#include <unordered_map>
#include <unordered_set>

#include "tests/emulation/ptx/instructions.h"
#include "tests/emulation/ptx/program.h"
#include "tests/emulation/ptx/warp.h"

namespace emulation::ptx {
namespace {

void Trap(Warp& warp, const Operation& operation) {
  warp.Fail(operation, std::countr_zero(warp.lanes()), "the kernel gives up");
}

const InstructionSet& Instructions() {
  static const auto& set = *[] {
    auto* const all = new InstructionSet{{"bra _", {.flow = Operation::Flow::kBranch}},
                                         {"bra.uni _", {.flow = Operation::Flow::kBranch}},
                                         {"ret", {.flow = Operation::Flow::kBranch}},
                                         {"trap", {.run = Trap}},
                                         {"bar.sync _", {.flow = Operation::Flow::kBarrier}}};
    AddArithmetic(*all);
    AddTransfers(*all);
    AddMatrices(*all);
    return all;
  }();
  return set;
}

// The key of an InstructionSet.
std::string FormOf(const Instruction& instruction) {
  constexpr std::string_view kMarks[][2] = {{"", ""}, {"{", "}"}, {"(", ")"}, {"[", "]"}};
  std::string form(instruction.opcode);
  for (const Operand& operand : instruction.operands) {
    const auto& [opening, closing] = kMarks[static_cast<int>(operand.form)];
    form += form.size() == instruction.opcode.size() ? ' ' : ',';
    form.append(opening).append(operand.words.size(), '_').append(closing);
  }
  return form;
}

class Translator {
 public:
  Translator(const Module& module, std::string_view name) : module_(module) {
    program_.module = &module;
    program_.name = name;
  }

  Program TranslateKernel(const Function& kernel) && {
    if (kernel.threads <= 0 || kernel.threads % kLanes != 0 || kernel.parameters.size() != 1) {
      throw Error(program_.name + " needs one parameter, and launch bounds of whole warps");
    }
    program_.threads = kernel.threads;
    const Declaration& parameter = kernel.parameters[0];
    Inline(kernel, {.names = {{parameter.name, AddVariable(parameter, Variable::Owner::kGrid)}}});
    program_.operations.push_back({.flow = Operation::Flow::kExit});
    return std::move(program_);
  }

 private:
  struct Scope {
    std::unordered_map<std::string_view, Slot> names;
    // Numbered registers get their slots when they are first used.
    std::unordered_map<std::string_view, int> numbered;
  };

  // Of one call of a function.
  struct Frame {
    std::vector<Scope> scopes;
    std::unordered_map<std::string_view, int64_t> labels;
    std::vector<size_t> branches;
  };

  Slot Constant(uint64_t bits) {
    const auto [place, is_new] = constants_.emplace(bits, ~static_cast<Slot>(constants_.size()));
    if (is_new) {
      Register& constant = program_.constants.emplace_back();
      for (int lane = 0; lane < kLanes; ++lane) constant.Set(lane, bits);
    }
    return place->second;
  }

  // Returns the constant that is its address.
  Slot AddVariable(const Declaration& declared, Variable::Owner owner) {
    const Space space = declared.space == ".shared"  ? Space::kShared
                        : declared.space == ".local" ? Space::kLocal
                                                     : Space::kParameter;
    if (space == Space::kParameter && declared.space != ".param") {
      throw Error("variables in " + std::string(declared.space) + " are unknown");
    }
    const uint64_t middle = (2 * program_.variables.size() + 3) << (Variable::kSpacingBits - 1);
    size_t& used = program_.bytes_of[static_cast<int>(owner)];
    program_.variables.push_back({declared.name, space, owner, middle + declared.alignment,
                                  static_cast<uint64_t>(declared.bytes), used});
    used += declared.bytes;
    return Constant(program_.variables.back().address);
  }

  // A block has one of each, however often the function that declares it is called.
  Slot BlockVariable(const Declaration& declared) {
    if (!block_variables_.contains(declared.name)) {
      block_variables_[declared.name] = AddVariable(declared, Variable::Owner::kBlock);
    }
    return block_variables_[declared.name];
  }

  void Declare(const Declaration& declared, Scope& scope) {
    if (declared.numbered > 0) {
      scope.numbered[declared.name] = declared.numbered;
    } else {
      scope.names[declared.name] = declared.space == ".reg" ? program_.registers++
                                   : declared.space == ".shared"
                                       ? BlockVariable(declared)
                                       : AddVariable(declared, Variable::Owner::kThread);
      if (declared.space == ".reg" && declared.bytes == 1)
        predicates_.insert(scope.names[declared.name]);
    }
  }

  Slot SlotOf(std::string_view word, Frame& frame) {
    if (std::isdigit(word[0]) != 0 || word[0] == '-') return Constant(BitsOfNumber(word));
    const std::string_view stem = word.substr(0, word.find_last_not_of("0123456789") + 1);
    for (Scope& scope : frame.scopes | std::views::reverse) {
      if (const auto known = scope.names.find(word); known != scope.names.end()) {
        return known->second;
      }
      if (const auto family = scope.numbered.find(stem);
          family != scope.numbered.end() &&
          static_cast<int>(BitsOfNumber(word.substr(stem.size()))) < family->second) {
        return scope.names[word] = program_.registers++;
      }
    }
    if (word == "_") return kSink;
    if (word == "%tid.x") return kThreadIndex;
    if (word == "%ctaid.x") return kBlockIndex;
    if (word == "%nctaid.x") return kGridSize;
    if (module_.variables.contains(word)) return BlockVariable(module_.variables.at(word));
    throw Error("the name " + std::string(word) + " is unknown");
  }

  // call (results), function, (arguments): the function works on the caller's own variables.
  void Call(const Instruction& call, Frame& frame) {
    const auto name = std::ranges::find(call.operands, Operand::Form::kPlain, &Operand::form);
    if (name == call.operands.end() || !module_.functions.contains(name->words[0]) ||
        !call.guard.empty() || ++depth_ > 16) {
      throw Error("only plain calls of the file's own functions are known, without recursion");
    }
    const Function& function = module_.functions.at(name->words[0]);
    Scope given;
    for (auto list = call.operands.begin(); list != call.operands.end(); ++list) {
      const std::vector<Declaration>& names = list < name ? function.results : function.parameters;
      for (size_t i = 0; list != name && i < list->words.size(); ++i) {
        given.names[names.at(i).name] = SlotOf(list->words[i], frame);
      }
    }
    Inline(function, std::move(given));
    --depth_;
  }

  void Add(const Instruction& instruction, Frame& frame) {
    if (instruction.opcode == "call.uni" || instruction.opcode == "call") {
      return Call(instruction, frame);
    }
    const std::string form = FormOf(instruction);
    const auto known = Instructions().find(form);
    if (known == Instructions().end()) throw Error("the instruction " + form + " is unknown");
    Operation operation = known->second;
    operation.text = &instruction;
    operation.guarded = !instruction.guard.empty();
    operation.guard_negated = instruction.guard_negated;
    if (operation.guarded) operation.guard = SlotOf(instruction.guard, frame);
    if (operation.flow == Operation::Flow::kBranch) {
      frame.branches.push_back(program_.operations.size());
    } else {
      size_t slots = 0;
      for (const Operand& operand : instruction.operands) {
        for (const std::string_view word : operand.words) {
          operation.slots.at(slots++) = SlotOf(word, frame);
        }
        operation.offset += operand.offset;
      }
    }
    if (operation.flow == Operation::Flow::kBarrier &&
        (operation.guarded || operation.slots[0] != Constant(0))) {
      throw Error("only barrier 0 is known, without a guard");
    }
    // A number in that place would be the size of the source.
    if (form.ends_with(" [_],[_],_,_") &&
        (!predicates_.contains(operation.slots[3]) || instruction.operands[0].offset != 0 ||
         instruction.operands[1].offset != 0)) {
      throw Error("a copy is known only without offsets, and with a predicate that has a name");
    }
    program_.operations.push_back(operation);
  }

  void Inline(const Function& function, Scope given) {
    Frame frame{.scopes = {std::move(given)}};
    for (const Statement& statement : function.body) {
      if (const auto* const instruction = std::get_if<Instruction>(&statement)) {
        try {
          Add(*instruction, frame);
        } catch (const Error& error) {
          throw Error("line " + std::to_string(instruction->line) + " of the PTX: " + error.what());
        }
      } else if (const auto* const declared = std::get_if<Declaration>(&statement)) {
        Declare(*declared, frame.scopes.back());
      } else if (const auto* const label = std::get_if<Label>(&statement)) {
        if (!frame.labels.emplace(label->name, program_.operations.size()).second) {
          throw Error("the label " + std::string(label->name) + " stands twice");
        }
      } else if (std::holds_alternative<OpenScope>(statement)) {
        frame.scopes.emplace_back();
      } else {
        frame.scopes.pop_back();
      }
    }
    frame.labels[""] = std::ssize(program_.operations);  // Where `ret` leads.
    for (const size_t index : frame.branches) {
      Operation& branch = program_.operations[index];
      const std::vector<Operand>& operands = branch.text->operands;
      const std::string_view label = operands.empty() ? "" : operands[0].words[0];
      if (!frame.labels.contains(label)) throw Error("there is no label " + std::string(label));
      branch.offset = frame.labels[label];
    }
  }

  const Module& module_;
  Program program_;
  std::unordered_map<uint64_t, Slot> constants_;
  std::unordered_map<std::string_view, Slot> block_variables_;
  std::unordered_set<Slot> predicates_;  // Those that are not numbered.
  int depth_ = 0;                        // Of calls.
};

}  // namespace

Program Translate(const Module& module, std::string_view kernel) {
  const auto found = module.functions.find(kernel);
  if (found == module.functions.end() || !found->second.is_kernel) {
    throw Error("the PTX has no kernel " + std::string(kernel));
  }
  return Translator(module, kernel).TranslateKernel(found->second);
}

}  // namespace emulation::ptx

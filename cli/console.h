// Results go to standard output, and all else to standard error. Control characters reach neither.

#ifndef SAMESUM_CLI_CONSOLE_H_
#define SAMESUM_CLI_CONSOLE_H_

#include <string>
#include <vector>

#include "base/status.h"

namespace samesum {

// A line on standard error. Thread-safe.
void Say(const std::string& line);

// Whether standard error is a terminal, and if so, how wide. Otherwise zero.
int TerminalColumns();

// Shows `line` on the terminal until the next call, or the next Say.
void ShowTransient(const std::string& line);

// A line on standard output.
void Print(const std::string& line);

// Rows of cells, in aligned columns.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

// Fails if a result could not be written.
absl::Status FlushResults();

}  // namespace samesum

#endif  // SAMESUM_CLI_CONSOLE_H_

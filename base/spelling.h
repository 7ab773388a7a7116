#ifndef SAMESUM_BASE_SPELLING_H_
#define SAMESUM_BASE_SPELLING_H_

#include <string>
#include <vector>

namespace samesum {

// For a name that is not among the `known`: the nearest of them as a question, or else all.
std::string Suggest(const std::string& given, const std::vector<std::string>& known);

}  // namespace samesum

#endif  // SAMESUM_BASE_SPELLING_H_

#ifndef SAMESUM_FORMATS_TABLES_CSV_HEADER_H_
#define SAMESUM_FORMATS_TABLES_CSV_HEADER_H_

#include <array>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace samesum {

// The names of a table's columns. Empty if the table has none.
class CsvHeader {
 public:
  CsvHeader() = default;
  // The text of `cells` must outlive this.
  explicit CsvHeader(std::span<const std::string_view> cells);

  size_t size() const { return cells_.size(); }
  bool empty() const { return cells_.empty(); }

  // The columns that have `name`. Letter case, and whether a quote is doubled, count only if some
  // column has the name just as it is written.
  std::span<const size_t> Find(const std::string& name) const;
  bool HasAny(const std::vector<std::string>& names) const;

  // In valid UTF-8, whatever the table's encoding. It finds the column, here or in another table.
  std::string NameOf(size_t column) const;

  // For messages: one name, and the first few with advice on an encoding that is in the way.
  std::string QuotedName(size_t column) const;
  std::string Describe() const;

 private:
  std::vector<std::string_view> cells_;
  // By each of the Spellings of their names.
  std::array<std::map<std::string, std::vector<size_t>>, 3> columns_;
};

}  // namespace samesum

#endif  // SAMESUM_FORMATS_TABLES_CSV_HEADER_H_

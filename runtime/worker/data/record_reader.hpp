#pragma once

#include "runtime/core/base/input_file.hpp"
#include "runtime/worker/data/encoding.hpp"

namespace troupe {

/// Splits a text file of any common encoding and line ending into records of cells, in bounded memory.
class record_reader {
public:
  /// With `quotes`, a cell in double quotes may hold delimiters, line breaks and doubled quotes.
  record_reader(const path& file, char delimiter, bool quotes);

  /// Moves to the next record that has anything in it. Throws `input_error`.
  bool next();

  /// Trimmed, and valid until `next`. Their bytes may still be Windows-1252: see `repaired_utf8`.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// The line on which the record starts.
  std::int64_t line() const { return record_line_; }
  /// "table.csv:12".
  std::string where() const;

private:
  enum class scan { record, need_more };

  scan scan_record();
  const char* scan_quoted(const char* at, const char* end, std::int64_t& breaks);
  void add_cell(const char* begin, const char* end);
  void refill();
  [[noreturn]] void refuse_long_cell() const;

  input_file file_;
  char delimiter_;
  bool quotes_;
  text_encoding encoding_ = text_encoding::utf8;
  std::string undecoded_;
  std::string text_;
  std::size_t position_ = 0;
  bool exhausted_ = false;
  std::vector<std::string_view> cells_;
  std::vector<std::size_t> escaped_;  // The cells that still hold doubled quotes.
  std::int64_t line_ = 1;
  std::int64_t record_line_ = 1;
};

}  // namespace troupe

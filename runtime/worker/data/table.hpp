#pragma once

#include <deque>
#include <unordered_map>

#include "runtime/worker/data/table_layout.hpp"

namespace troupe {

class record_reader;

struct table_request {
  path file;
  std::vector<std::string> needed;  // Columns that must be there. They show where the header is.
  std::vector<std::string> ignored;
  std::vector<std::string> text;  // Columns that are text even if they hold digits.
  bool only_needed = false;
  std::string decimal = "auto";
};

/// A column holds numbers or texts, never both.
struct table_column {
  std::string name;
  std::size_t position = 0;  // In the file.
  bool forced_text = false;

  std::vector<std::string> texts;
  std::vector<std::int64_t> text_lines;  // Where each first occurs.
  std::int64_t text_cells = 0;
  std::int64_t number_cells = 0;
  std::int64_t missing_cells = 0;
  std::int64_t first_number_line = 0;
  std::int64_t first_missing_line = 0;
};

/// A CSV or TSV file in memory. Each cell is a number, the index of a text in its column, or NaN if it is missing.
class table {
public:
  /// Throws `input_error`.
  explicit table(const table_request& request);

  const path& file() const { return file_; }
  std::int64_t rows() const { return rows_; }
  const std::vector<table_column>& columns() const { return columns_; }
  bool has_unnamed_index() const { return unnamed_index_; }

  /// Throws `input_error` if there is no such column.
  std::size_t column_named(const std::string& name) const;

  const double* row(std::int64_t index) const {
    return blocks_[static_cast<std::size_t>(index / rows_per_block_)].data() +
           ((index % rows_per_block_) * std::ssize(columns_));
  }

  /// "table.csv:12: column `age`".
  std::string where(std::int64_t line, const table_column& column) const;

private:
  using text_index = std::unordered_map<std::string, std::size_t>;

  void choose_columns(const table_request& request);
  void check_width(const record_reader& reader) const;
  double read_cell(std::string_view cell, std::int64_t line, table_column& column, text_index& known) const;
  void check_column(const table_column& column) const;

  path file_;
  table_layout layout_;
  number_style style_;
  std::vector<table_column> columns_;
  std::unordered_map<std::string, std::size_t> by_key_;
  bool unnamed_index_ = false;
  std::vector<std::vector<double>> blocks_;  // Growing one vector would hold the table twice.
  std::int64_t rows_per_block_ = 1;
  std::int64_t rows_ = 0;
};

}  // namespace troupe

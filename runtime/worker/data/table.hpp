#pragma once

#include <deque>
#include <unordered_map>

#include "runtime/worker/data/fault_list.hpp"
#include "runtime/worker/data/table_layout.hpp"

namespace troupe {

class record_reader;

struct table_request {
  path file;
  std::vector<std::string> names;   // Of all its columns, if the file has no header.
  std::vector<std::string> needed;  // Columns that must be there. They show where the header is.
  std::string target;               // One of those, in which no cell may be missing. Empty if there is none.
  std::vector<std::string> ignored;
  std::vector<std::string> text;  // Columns that are text even if they hold digits.
  bool only_needed = false;
  std::string decimal = "auto";
  std::optional<std::vector<std::string>> missing;  // In place of the usual words.
  bool merge_spellings = false;
  bool allow_total_row = false;
  bool keep_unicode_forms = false;
};

struct cell_sample {
  std::int64_t line = 0;
  std::string text;
};

/// How many of a column's cells are of one kind, and as many of the first as a refusal can list.
struct cell_tally {
  std::int64_t count = 0;
  std::vector<cell_sample> first;

  void add(std::int64_t line, std::string_view cell);
};

/// A column holds numbers or texts, never both.
struct table_column {
  std::string name;
  std::size_t position = 0;  // In the file.
  bool forced_text = false;

  std::vector<std::string> texts;
  std::vector<std::int64_t> text_lines;  // Where each first occurs.
  cell_tally text_cells;
  cell_tally number_cells;
  cell_tally missing_cells;
  std::vector<std::string> missing_words;  // Those that were met, each once.
  double largest = 0;                      // In magnitude.
  std::int64_t largest_line = 0;
};

/// A CSV or TSV file in memory. Each cell is a number, the index of a text in its column, or NaN if it is missing.
class table {
public:
  /// Throws `input_error`, with the file's first faults.
  explicit table(table_request request);

  const table_request& request() const { return request_; }
  const table_layout& layout() const { return layout_; }
  number_style style() const { return style_; }
  const path& file() const { return request_.file; }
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
  /// "table.csv:1".
  std::string where_header() const;

  /// Adds a fault for each of a column's `cells`. `describe` makes the `input_error` of a `cell_sample`.
  template <class Describe>
  static void blame(const cell_tally& cells, fault_list& faults, Describe describe) {
    for (const cell_sample& cell : cells.first) faults.add_next(cell.line, [&] { return describe(cell); });
    faults.add_unlisted(cells.count - std::ssize(cells.first));
  }

private:
  using text_index = std::unordered_map<std::string, std::size_t>;

  void choose_columns();
  void read_rows(fault_list& faults);
  input_error wrong_width(const record_reader& reader) const;
  bool is_missing_word(std::string_view cell) const;
  double read_cell(std::string_view cell, std::int64_t line, table_column& column, text_index& known) const;
  void check_column(const table_column& column, fault_list& faults) const;
  std::string fix_for_stray_word(const cell_sample& cell, const table_column& column) const;

  table_request request_;
  table_layout layout_;
  number_style style_;
  std::vector<double> missing_numbers_;  // Such as -999, however it is spelled.
  std::vector<table_column> columns_;
  std::unordered_map<std::string, std::size_t> by_key_;
  bool unnamed_index_ = false;
  std::vector<std::vector<double>> blocks_;  // Growing one vector would hold the table twice.
  std::int64_t rows_per_block_ = 1;
  std::int64_t rows_ = 0;
};

}  // namespace troupe

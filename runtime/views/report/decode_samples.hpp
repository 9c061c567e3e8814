// A decoder's file as a table, with a column for each key.
#pragma once

#include <optional>

#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// A picture or a sound stands in the file as a data URL.
enum class cell_kind { text, image, audio };
constexpr auto names_of(cell_kind /*tag*/) { return std::array{"text", "image", "audio"}; }

struct decoded_cell {
  cell_kind kind = cell_kind::text;
  std::string text;  // Cut short if it is long.
};

struct decoded_row {
  std::int64_t row = 0;
  std::int64_t offset = 0;  // In the file.
  std::map<std::string, decoded_cell> cells;
  std::optional<bool> is_right;  // None if there is nothing to judge it by.
  std::optional<double> error;   // Prediction less reference. Of several numbers, the mean distance.
};

struct decode_table {
  bool exists = false;
  std::vector<std::string> columns;
  std::string answer;      // The column of the predictions, if there is one.
  bool regresses = false;  // All predictions are numbers, and some are no whole ones, so they are no class labels.
  std::vector<decoded_row> first_rows;
  std::vector<decoded_row> first_wrong_rows;
  // Of those that were read, which are all if `is_whole`.
  std::int64_t rows = 0;
  std::int64_t judged = 0;
  std::int64_t wrong = 0;
  bool is_whole = true;
};

struct decode_reading {
  std::size_t kept = 0;  // Of each kind of row.
  std::int64_t most_rows = 0;
  bool texts_are_numbers = false;  // A module's predictions are texts, with spaces between their numbers.
};

decode_table read_decode_table(const path& file, const decode_reading& reading);

struct media_file {
  std::string type;
  std::string bytes;
};

std::optional<media_file> read_media(const path& file, const decoded_row& row, const std::string& column);

}  // namespace troupe

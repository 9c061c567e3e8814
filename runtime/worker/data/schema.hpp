// What is learned from the training rows. It travels in every checkpoint and export, under these field names.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/core/storage/element_type.hpp"

namespace troupe {

/// A number, fed as (value - mean) / scale, or else a text, fed as one input for each category.
struct column_schema {
  std::string name;
  double mean = 0;
  double scale = 1;
  std::vector<std::string> categories;
  std::string commonest;  // Stands in for a missing text, as the mean does for a number.
};

enum class data_form { arrays, table, pairs };
constexpr auto names_of(data_form /*tag*/) { return std::array{"arrays", "table", "pairs"}; }

enum class target_form { classes, numbers, whole_numbers, tokens };
constexpr auto names_of(target_form /*tag*/) { return std::array{"classes", "numbers", "whole_numbers", "tokens"}; }

struct head_schema {
  data_form form = data_form::arrays;
  target_form targets = target_form::numbers;
  shape input_shape;         // Of one row.
  std::int64_t outputs = 0;  // Classes, or numbers in a row.

  std::vector<std::string> labels;  // Of the classes. Empty if each class is its own number.
  std::vector<column_schema> columns;
  column_schema target;
  std::optional<std::vector<std::string>> missing;  // The words for a missing value, if they are not the usual ones.
  bool spellings_apart = false;                     // Otherwise 1.0 is read as 1, as it was before this field existed.

  std::vector<std::string> source_tokens;
  std::vector<std::string> target_tokens;
  std::int64_t longest_target = 0;
};

/// By head. A run with one task has the head "".
using task_schema = std::map<std::string, head_schema>;

}  // namespace troupe

// [task] and [data]: what is learned, and from what.
#pragma once

#include <optional>
#include <vector>

#include "messages/vocabulary.hpp"

namespace troupe {

struct task_config {
  std::string kind;
  std::string init_from;
  std::vector<std::string> files;  // What the user's code reads, for nodes to fetch.
  double dropout = 0;

  // classifier and regressor
  std::string model;
  std::vector<std::int64_t> channels;
  std::vector<std::int64_t> hidden;

  // seq2seq
  std::string source_tokens;
  std::string target_tokens;
  std::int64_t width = 0;
  std::int64_t layers = 0;
  double label_smoothing = 0;

  // python and plugin
  std::string file;
  std::string class_name;
  std::string loss;
  std::string library;
  json_text params{"{}"};

  bool built_in() const { return kind != "python" && kind != "plugin"; }
};

struct holdout_config {
  std::string from;
  double fraction = 0;
};

/// Exactly one of `inputs`, `file`, `python` and `holdout` is set.
struct data_config {
  std::string inputs;
  std::string targets;
  bool allow_non_finite = false;

  std::string file;
  std::string target;
  std::vector<std::string> ignore;
  std::vector<std::string> categorical;
  std::string decimal;
  std::vector<std::string> columns;                 // For a file with no header.
  std::optional<std::vector<std::string>> missing;  // In place of the usual words.
  bool merge_spellings = false;
  bool allow_total_row = false;
  bool keep_unicode_forms = false;

  std::string python;  // "/path/model.py:function".

  std::optional<holdout_config> holdout;
  std::string head;
};
using data_configs = std::map<std::string, data_config>;

class section;
task_config read_task(const section& root);
data_configs read_data(const section& root, const task_config& task);

/// The data set whose files hold the rows of `name`.
const std::string& source_of(const data_configs& data, const std::string& name);

}  // namespace troupe

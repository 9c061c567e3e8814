#include "runtime/core/config/task_config.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/reader.hpp"

namespace troupe {
namespace {

using whole_numbers = std::vector<std::int64_t>;
using words = std::vector<std::string>;

constexpr bounds layer_width = between(1, 1 << 24);

std::string required_file(const section& table, bool needed, const setting& key, std::string_view example) {
  const std::string& name = key.name;
  if (needed && !table.has(name)) table.refuse(name, "this key is needed", fmt::format("add `{} = {}`", name, example));
  return table.file(key);
}

std::string read_python_function(const section& table) {
  const auto written =
      table.maybe<std::string>({"python", may_change::by_moving.but_in_no_fork(may_change::position_in_data)});
  if (!written) return {};
  const std::size_t colon = written->rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == written->size()) {
    table.refuse("python", "expected FILE:FUNCTION, found " + quoted_value(*written),
                 "write, for example, `python = \"model.py:train_set\"`");
    return *written;
  }
  std::string function = table.absolute("python", written->substr(0, colon)) + written->substr(colon);
  table.record("python", function);
  return function;
}

/// Off by default. A run keeps it as it began, even where its config does not say.
bool read_leniency(const section& table, const setting& key) { return table.derived<bool>(key, false).value_or(false); }

words read_column_names(const section& table, bool pairs) {
  const auto names = table.maybe<words>({"columns", may_change::never_for_the_data});
  if (!names) return {};
  if (pairs && (std::ranges::count(*names, "source") != 1 || std::ranges::count(*names, "target") != 1))
    table.refuse("columns", "pairs need one column `source` and one column `target`",
                 R"(write, for example, `columns = ["id", "source", "target"]`)");
  if (names->empty() || std::ranges::count(*names, "") > 0)
    table.refuse("columns", "expected a name for each of the file's columns",
                 R"(write, for example, `columns = ["width", "height", "label"]`)");
  return *names;
}

data_config read_data_set(const section& table, const task_config& task) {
  const bool pairs = task.kind == "seq2seq";
  words forms;
  for (const char* form : {"inputs", "file", "python", "holdout"})
    if (table.has(form)) forms.emplace_back(form);
  if (forms.size() != 1)
    table.refuse("", forms.empty() ? "this data set has no source" : "this data set has " + joined(forms, " and "),
                 "give it one of `inputs` (with `targets`), `file`, `python` or `holdout`");

  data_config data;
  const section unpaired = table.when(!pairs, "a task other than seq2seq, which reads `file`");
  data.inputs = unpaired.file({"inputs", may_change::by_moving_data});
  data.targets = required_file(table.when(table.has("inputs"), "`inputs`"), table.has("inputs"),
                               {"targets", may_change::by_moving_data}, "\"y.npy\"");
  data.allow_non_finite =
      read_leniency(table.when(table.has("inputs"), "`inputs`"), {"allow_non_finite", may_change::never_for_the_data});
  data.file = table.file({"file", may_change::by_moving_data});
  data.columns = read_column_names(table.when(table.has("file"), "`file`"), pairs);
  const section columns = unpaired.when(table.has("file"), "`file`");
  data.target = columns.required<std::string>({"target", may_change::never_for_the_data}, "\"label\"");
  data.ignore = columns.value({"ignore", may_change::never_for_the_data}, words{});
  data.categorical = columns.value({"categorical", may_change::never_for_the_data}, words{});
  data.decimal = columns.choice({"decimal", may_change::never_for_the_data}, {"auto", ".", ","});
  data.missing = columns.maybe<words>({"missing", may_change::never_for_the_data});
  data.merge_spellings = read_leniency(columns, {"merge_spellings", may_change::never_for_the_data});
  data.allow_total_row = read_leniency(columns, {"allow_total_row", may_change::never_for_the_data});
  data.keep_unicode_forms = read_leniency(columns, {"keep_unicode_forms", may_change::never_for_the_data});
  data.python = read_python_function(unpaired);

  const section holdout = table.table("holdout").when(table.has("holdout"), "`holdout`");
  const holdout_config taken{
      holdout.required<std::string>({"from", may_change::never_for_the_data}, "\"train\""),
      holdout.required<double>({"fraction", may_change::never_for_the_data}, "0.1", {.low = 0, .high = 1})};
  if (table.has("holdout")) data.holdout = taken;

  data.head = unpaired.when(!table.has("holdout"), "a data set that is no holdout: a holdout has its source's head")
                  .maybe<std::string>({"head", may_change::never_for_the_data})
                  .value_or("");
  if (table.has("head") && key_text({data.head}) != data.head)
    table.refuse("head", "this name cannot be used", "use letters, digits, _ and -");
  return data;
}

}  // namespace

task_config read_task(const section& root) {
  const section table = root.table("task");
  task_config task;
  task.kind = table.choice({"kind", may_change::never_for_the_weights},
                           {"classifier", "regressor", "seq2seq", "python", "plugin", "script"});

  const section network =
      table.when(task.kind == "classifier" || task.kind == "regressor", "a classifier or regressor");
  task.model = network.choice({"model", may_change::in_a_fork}, {"mlp", "convnet"});
  task.channels = network.when(task.model == "convnet", "model = \"convnet\"")
                      .value({"channels", may_change::in_a_fork}, whole_numbers{16, 32}, layer_width);
  task.hidden = network.value({"hidden", may_change::in_a_fork}, whole_numbers{256, 128}, layer_width);

  const section sequences = table.when(task.kind == "seq2seq", "kind = \"seq2seq\"");
  task.source_tokens = sequences.choice({"source_tokens", may_change::never_for_the_weights}, {"words", "characters"});
  task.target_tokens = sequences.choice({"target_tokens", may_change::never_for_the_weights}, {"words", "characters"});
  task.width = sequences.value<std::int64_t>({"width", may_change::in_a_fork}, 256, between(2, 1 << 16));
  if (task.width % 2 != 0) sequences.refuse("width", "half of it reads in each direction", "use an even number");
  task.layers = sequences.value<std::int64_t>({"layers", may_change::in_a_fork}, 1, between(1, 64));
  task.label_smoothing = sequences.value({"label_smoothing", may_change::in_a_fork}, 0.0, below_one);

  task.dropout = table.when(task.built_in(), "a built-in task; yours takes [task.params]")
                     .value({"dropout", may_change::in_a_fork}, 0.0, below_one);

  const section python = table.when(task.kind == "python", "kind = \"python\"");
  task.file = required_file(python, task.kind == "python", {"file", may_change::by_moving}, "\"model.py\"");
  task.class_name = python.required<std::string>({"class", may_change::in_a_fork}, "\"Net\"");
  if (const auto loss = python.maybe<std::string>({"loss", may_change::in_a_fork});
      loss && python.check_among("loss", *loss, {"cross_entropy", "mse"}))
    task.loss = *loss;
  task.library = required_file(table.when(task.kind == "plugin", "kind = \"plugin\""), task.kind == "plugin",
                               {"library", may_change::by_moving}, "\"libnet.so\"");
  task.init_from =
      table.file({"init_from", may_change::by_moving.but_in_no_fork(may_change::never_for_the_weights.why_no_fork)});
  task.files = table.value({"files", may_change::freely}, words{});
  for (std::string& file : task.files) file = table.absolute("files", file);
  table.record("files", task.files);

  const section own = table.when(!task.built_in(), "a python or plugin task");
  if (const json* params = own.any({"params", may_change::in_a_fork}, "table")) {
    own.table("params");
    if (!all_numbers_finite(*params))
      own.refuse("params", "these reach the task as JSON, which has no inf or nan", "use a large number, or text");
    own.record("params", *params);
    task.params.text = to_text(*params);
  }
  return task;
}

data_configs read_data(const section& root, const task_config& task) {
  const std::vector<section> tables = root.named_tables({"data", may_change::if_new});
  data_configs data;
  for (const section& table : tables) data[table.name()] = read_data_set(table, task);

  words sources;
  for (const auto& [name, set] : data)
    if (!set.holdout) sources.push_back(name);
  std::map<std::string, double> taken;
  for (const section& table : tables) {
    data_config& set = data.at(table.name());
    if (!set.holdout || !table.table("holdout").check_among("from", set.holdout->from, sources)) continue;
    set.head = data.at(set.holdout->from).head;
    taken[set.holdout->from] += set.holdout->fraction;
    if (taken[set.holdout->from] >= 1)
      table.refuse("holdout", "the holdouts leave nothing of " + quoted_value(set.holdout->from),
                   "lower the fractions");
  }
  return data;
}

const std::string& source_of(const data_configs& data, const std::string& name) {
  const auto& [own_name, set] = *data.find(name);
  return set.holdout ? set.holdout->from : own_name;
}

}  // namespace troupe

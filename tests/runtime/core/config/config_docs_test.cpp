#include <catch2/catch_all.hpp>

#include "runtime/core/base/text.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

/// The table rows of docs/config.md that start with code, without their backticks.
std::vector<std::vector<std::string>> documented_rows() {
  std::vector<std::vector<std::string>> rows;
  for (std::string line : split(read_whole(real_file_system(), TROUPE_SOURCE_DIR "/docs/config.md"), '\n')) {
    if (!line.starts_with("| `")) continue;
    std::erase(line, '`');
    std::vector<std::string>& cells = rows.emplace_back();
    for (const std::string& cell : split(line.substr(1, line.size() - 2), '|')) cells.emplace_back(trimmed(cell));
  }
  return rows;
}

TEST_CASE("docs/config.md has every key that the parser has, with its type, default and rule, and no other") {
  // The parser offers every key of a table, whether or not it applies, so one of each table is enough.
  const config_document document = config_document::parse(std::string{least_config} + R"(
[train]
max_steps = 1
[optimizer.group.a]
match = ["*"]
[evaler.train]
[decoder.train]
[[hook]]
on = "exported"
command = ["true"]
[sweep.space]
seed = [1]
)",
                                                          "config.toml");
  key_catalogue catalogue;
  parse_trial_config(document, {.catalogue = &catalogue});
  parse_trial_config(config_document::parse("task = { kind = 'script', file = 'train.py' }", "config.toml"),
                     {.catalogue = &catalogue});
  parse_sweep_config(document, &catalogue);
  std::vector<std::string> parsed;
  for (const auto& [key, description] : catalogue)
    if (!description.type.empty())
      parsed.push_back(joined({key, description.type, description.fallback, description.rule.text()}, " | "));

  std::vector<std::string> documented;
  for (const std::vector<std::string>& row : documented_rows()) {
    if (row.size() != 5) continue;
    CHECK(!row[4].empty());
    // A default in italics is described, not given: there is none, or it depends on something else.
    const std::string rest = joined({"", row[1], row[2].starts_with('*') ? "" : row[2], row[3]}, " | ");
    documented.push_back(row[0] + rest);
    if (row[0].starts_with("evaler.")) documented.push_back("decoder" + row[0].substr(row[0].find('.')) + rest);
  }
  std::ranges::sort(parsed);
  std::ranges::sort(documented);
  std::vector<std::string> differences;
  std::ranges::set_symmetric_difference(parsed, documented, std::back_inserter(differences));
  CHECK(differences == std::vector<std::string>{});
}

TEST_CASE("docs/config.md has each optimizer's rate and parameters") {
  std::vector<std::string> listed;
  for (const std::vector<std::string>& row : documented_rows()) {
    if (row.size() != 3 || std::ranges::count(optimizer_names(), row[0]) == 0) continue;
    listed.push_back(row[0]);
    const optimizer_config defaults = config_with({"optimizer.name=" + row[0]}).torch().optimizer;
    CHECK(std::stod(row[1]) == defaults.learning_rate);
    CHECK("{ " + row[2] + " }" == params_text(defaults.rule));
  }
  CHECK(listed == optimizer_names());
}

}  // namespace
}  // namespace troupe::testing

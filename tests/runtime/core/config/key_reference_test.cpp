#include "runtime/core/config/key_reference.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/base/text.hpp"
#include "tests/support/configs.hpp"

namespace troupe::testing {
namespace {

/// The table rows of docs/libtorch/training.md that start with code, without their backticks.
std::vector<std::vector<std::string>> documented_rows() {
  std::vector<std::vector<std::string>> rows;
  for (std::string line : split(read_whole(real_file_system(), TROUPE_SOURCE_DIR "/docs/libtorch/training.md"), '\n')) {
    if (!line.starts_with("| `")) continue;
    std::erase(line, '`');
    std::vector<std::string>& cells = rows.emplace_back();
    for (const std::string& cell : split(line.substr(1, line.size() - 2), '|')) cells.emplace_back(trimmed(cell));
  }
  return rows;
}

TEST_CASE("every key that the parser has is explained") {
  std::set<std::string> explained;
  for (const engine_kind engine : {engine_kind::script, engine_kind::libtorch}) {
    for (const key_entry& entry : key_reference(engine)) explained.insert(entry.key);
    for (const auto& [key, description] : catalogue_of(engine)) {
      const std::string as_evalers = key.starts_with("decoder.") ? "evaler" + key.substr(key.find('.')) : key;
      CAPTURE(key);
      CHECK((description.type.empty() || explained.contains(key) || explained.contains(as_evalers)));
    }
  }
}

TEST_CASE("the manual has each optimizer's rate and parameters") {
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

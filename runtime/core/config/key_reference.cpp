#include "runtime/core/config/key_reference.hpp"

#include "runtime/core/config/key_meanings.hpp"
#include "runtime/core/config/sweep_config.hpp"
#include "runtime/core/config/trial_config.hpp"

namespace troupe {

key_catalogue catalogue_of(engine_kind engine) {
  // The parser offers every key of a table, whether or not it applies, so one of each table is enough.
  const std::string own_tables = engine == engine_kind::script ? "task = { kind = 'script', file = 'train.py' }" : R"(
data.train = { inputs = "x.npy", targets = "y.npy" }
train.max_steps = 1
optimizer.group.all.match = ["*"])";
  const config_document document = config_document::parse(own_tables + R"(
evaler.train = {}
decoder.train = {}
hook = [{ on = "exported", command = ["true"] }]
sweep.space.seed = [1]
)",
                                                          "config.toml");
  key_catalogue catalogue;
  parse_trial_config(document, {.catalogue = &catalogue});
  parse_sweep_config(document, &catalogue);
  return catalogue;
}

std::vector<key_entry> key_reference(engine_kind engine) {
  const key_catalogue catalogue = catalogue_of(engine);
  std::vector<key_entry> entries;
  for (const key_topic& topic : engine == engine_kind::script ? script_key_meanings() : libtorch_key_meanings())
    for (const key_meaning& one : topic.keys) {
      const key_description& parsed = catalogue.at(std::string{one.key});
      const bool is_literal = !parsed.fallback.empty();
      entries.push_back({std::string{topic.name}, std::string{one.key}, parsed.type,
                         is_literal ? parsed.fallback : std::string{one.otherwise}, is_literal, parsed.rule.text(),
                         std::string{one.meaning}});
    }
  return entries;
}

}  // namespace troupe

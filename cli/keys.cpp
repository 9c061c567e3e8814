#include <fmt/format.h>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/key_reference.hpp"

namespace troupe {

int keys_command(const std::string& word, bool of_libtorch, bool wants_json) {
  std::vector<key_entry> entries = key_reference(of_libtorch ? engine_kind::libtorch : engine_kind::script);
  std::erase_if(entries, [&](const key_entry& entry) {
    return lowercase(entry.key + " " + entry.meaning).find(lowercase(word)) == std::string::npos;
  });
  if (entries.empty()) throw input_error{word, "no key has this word", "`troupe keys` lists them all"};
  std::string text;
  for (const key_entry& entry : entries)
    text += fmt::format("{} ({}; default: {})\n    {}\n", entry.key, entry.type, entry.fallback, entry.meaning);
  print_result(wants_json ? to_text(as_json(entries)) + "\n" : text);
  return exit_done;
}

}  // namespace troupe

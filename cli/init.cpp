#include <array>

#include "cli/commands.hpp"
#include "cli/exit_status.hpp"
#include "runtime/coordinator/startup/config_source.hpp"
#include "runtime/core/base/file_system.hpp"
#include "starter_config.hpp"
#include "starter_model.hpp"
#include "starter_script.hpp"
#include "starter_script_config.hpp"

namespace troupe {

int init_command(const std::string& directory, bool as_module) {
  if (as_module) require_libtorch("a module task");
  file_system& files = real_file_system();
  const bool as_script = !as_module;
  const std::array<std::pair<path, std::string_view>, 2> project{
      {{path{directory} / "config.toml", as_script ? starter_script_config : starter_config},
       {path{directory} / (as_script ? "train.py" : "model.py"), as_script ? starter_script : starter_model}}};
  for (const auto& [file, text] : project)
    if (files.exists(file)) throw input_error{file.string(), "this file is there already", "name a new directory"};
  make_directories(files, directory);
  for (const auto& [file, text] : project) write_atomically(files, file, text);
  print_line("wrote " + project[0].first.string() + " and " + project[1].first.string() + "; now:\n  troupe run " +
             project[0].first.string());
  return exit_done;
}

}  // namespace troupe

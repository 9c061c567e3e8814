#include "runtime/core/config/outlet_config.hpp"

#include <cstdlib>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/credential_shapes.hpp"

namespace troupe {
namespace {

using text_list = std::vector<std::string>;

std::vector<path> defaults_files() {
  const char* site = std::getenv("TROUPE_SITE_DEFAULTS");
  const char* own = std::getenv("XDG_CONFIG_HOME");
  const char* home = std::getenv("HOME");
  std::vector<path> files{site != nullptr ? site : "/etc/troupe/defaults.toml"};
  if (own != nullptr && path{own}.is_absolute()) {
    files.push_back(path{own} / "troupe/defaults.toml");
  } else if (home != nullptr) {
    files.push_back(path{home} / ".config/troupe/defaults.toml");
  }
  return files;
}

}  // namespace

outlet_config read_outlets(const section& root) {
  outlet_config outlets;
  outlets.store = root.maybe<std::string>({"store", may_change::freely}).value_or("");
  if (root.has("store") && outlets.store.find("://") == std::string::npos && !outlets.store.starts_with("${"))
    root.refuse("store", quoted_value(outlets.store) + " is not a URL",
                "write, for example, s3://bucket/name or file:///mnt/shared/name");
  if (holds_credential(outlets.store))
    root.refuse("store", "this URL holds a credential, which would be stored with the run",
                "give it as the store's own library takes it, such as in AWS_SECRET_ACCESS_KEY");
  outlets.store_timeout_secs =
      root.maybe<double>({"store_timeout_secs", may_change::freely}, between(1, 86'400)).value_or(300);
  outlets.notify_urls = root.table("notify").maybe<text_list>({"urls", may_change::freely});
  outlets.mlflow = root.table("track").maybe<std::string>({"mlflow", may_change::freely}).value_or("");
  outlets.wandb = root.table("track").maybe<std::string>({"wandb", may_change::freely}).value_or("");
  return outlets;
}

outlet_config outlets_in(const config_document& document) {
  config_document own = document;
  for (const auto& [name, value] : document.tree().items())
    if (!matches_any(name, {"store", "store_timeout_secs", "notify", "track"})) own.erase(name);
  config_reader reader{own, nullptr, nullptr};
  outlet_config outlets = read_outlets(section{reader});
  reader.finish();
  return outlets;
}

standing_defaults standing_defaults::load() {
  standing_defaults defaults;
  for (const path& file : defaults_files()) {
    if (!real_file_system().exists(file)) continue;
    const config_document document = config_document::load(file);
    config_reader reader{document, nullptr, nullptr};
    const section root{reader};
    defaults.notify_urls = root.table("notify").value({"urls", may_change::freely}, defaults.notify_urls);
    for (const std::string& option : root.table("submit").value({"options", may_change::freely}, text_list{}))
      defaults.submit_options.push_back(option);
    reader.finish();
  }
  return defaults;
}

std::string with_set_variables(const std::string& text, const std::string& key) {
  return with_variables(text, [&](const std::string& unset) {
    throw input_error{key, "it needs the environment variable " + quoted_value(unset) + ", which is not set",
                      "set it; to mean a plain $, write ${$}"};
  });
}

}  // namespace troupe

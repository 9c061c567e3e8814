#include "runtime/core/config/secrets.hpp"

#include <boost/regex.hpp>

#include <algorithm>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/config/credential_shapes.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

constexpr int secrets_format = 1;
constexpr const char* plain_mark = "(hidden)";
/// A shorter one would be found in texts that have nothing to do with it.
constexpr std::size_t shortest_masked = 6;

const boost::regex& mark_pattern() {
  static const boost::regex pattern{R"(\(hidden(?: (\d{1,6}))?\))"};
  return pattern;
}

bool is_marked(const std::string& text) {
  return text.find("(hidden") != std::string::npos && boost::regex_search(text, mark_pattern());
}

bool is_reference(const std::string& text) { return text.starts_with("${") && text.find('}') + 1 == text.size(); }

/// Puts something else in the place of each secret of a config.
class secret_finder {
public:
  using replacement = std::function<std::string(const std::string& secret, bool is_credential)>;

  secret_finder(const std::set<std::string>& swept, replacement with) : swept_{swept}, with_{std::move(with)} {}

  void visit(json& value, const std::string& key) const {
    if (value.is_object()) {
      // A swept key is spelled out there.
      const std::string prefix = key.empty() || key == "sweep.space" ? "" : key + ".";
      for (auto&& [name, inner] : value.items()) visit(inner, prefix + name);
    } else if (value.is_array()) {
      std::string before;
      for (json& item : value) {
        const std::string word = item.is_string() ? item.get<std::string>() : "";
        const bool is_its_value = before.starts_with('-') && before.find('=') == std::string::npos && !word.empty() &&
                                  !word.starts_with("--") && names_credential(before);
        if (is_its_value) {
          item = whole(word, true);
        } else {
          visit(item, key);
        }
        before = word;
      }
    } else if (value.is_string() && matches_any(key, {"task.args", "task.env.*", "task.params.*", "hook.command",
                                                      "notify.urls", "track.mlflow"})) {
      value = text_at(key, value.get<std::string>());
    }
  }

private:
  std::string whole(const std::string& text, bool is_credential) const {
    const bool names_param = text.starts_with('{') && text.find_first_of("}:") + 1 == text.size();
    return text.empty() || is_marked(text) || is_reference(text) || names_param ? text : with_(text, is_credential);
  }

  std::string text_at(const std::string& key, const std::string& text) const {
    if (names_credential(key) || key == "notify.urls") return whole(text, true);
    if (key.starts_with("task.env.") && !swept_.contains(key) && !swept_.contains("task.env"))
      return whole(text, holds_credential(text));
    // As in --api-key=VALUE, and a header's Authorization: VALUE.
    if (const std::size_t end = text.find_first_of("=:");
        end != std::string::npos && names_credential(text.substr(0, end)))
      return text.substr(0, end + 1) + whole(text.substr(end + 1), true);
    // Whoever knows the address that a hook posts to can post there.
    static const boost::regex address{R"(\bhttps?://[^\s/"']+/\K[^\s"']+)"};
    const auto hide = [this](const std::string& found) { return whole(found, true); };
    if (key != "hook.command" || is_marked(text)) return replace_credentials(text, hide);
    return replace_credentials(
        boost::regex_replace(text, address, [&](const boost::smatch& found) { return hide(found.str()); }), hide);
  }

  const std::set<std::string>& swept_;
  replacement with_;
};

}  // namespace

secret_store secret_store::of(file_system& files, const path& run_directory) {
  const path file = run_directory / layout::secrets;
  secret_store store;
  json tree;
  try {
    tree = config_document::parse(read_whole(files, file), file).tree();
  } catch (const storage_error&) {
    return store;
  }
  if (tree.value("format", json{}) != secrets_format)
    throw input_error{file.string(), "a later troupe wrote this", "upgrade troupe"};
  for (const json& secret : tree.value("secret", json::array())) {
    store.values_.push_back(secret.value("value", ""));
    if (secret.value("is_credential", true)) store.credentials_.insert(store.values_.back());
  }
  return store;
}

void secret_store::save(file_system& files, const path& run_directory) const {
  if (values_.empty()) return;
  json tree{{"format", secrets_format}};
  for (const std::string& value : values_)
    tree["secret"].push_back({{"value", value}, {"is_credential", credentials_.contains(value)}});
  write_privately(files, run_directory / layout::secrets, to_toml(tree));
}

void secret_store::learn(const json& config) {
  if (const json* space = find_key(config, {"sweep", "space"}))
    for (const auto& [key, values] : space->items()) swept_.insert(key);
  const auto keep = [this](const std::string& secret, bool is_credential) {
    if (std::ranges::count(values_, secret) == 0) values_.push_back(secret);
    if (is_credential) credentials_.insert(secret);
    return std::string{plain_mark};
  };
  json scrap = config;
  secret_finder{swept_, keep}.visit(scrap, "");
  if (const json* variables = find_key(config, {"task", "env"}))
    for (const json& text : *variables)
      if (text.is_string() && text.get<std::string>().find("${") != std::string::npos)
        never_stored_.insert(with_variables(text.get<std::string>(), [](const std::string& /*unset*/) {}));
}

std::string secret_store::mark_for(const std::string& secret) const {
  const auto known = std::ranges::find(values_, secret);
  return known == values_.end() ? plain_mark : fmt::format("(hidden {})", known - values_.begin() + 1);
}

json secret_store::hidden(json value, const std::string& key) const {
  const auto mark = [this](const std::string& secret, bool /*is_credential*/) { return mark_for(secret); };
  secret_finder{swept_, mark}.visit(value, key);
  return value;
}

json secret_store::revealed(json value) const {
  if (value.is_structured())
    for (json& inner : value) inner = revealed(std::move(inner));
  if (!value.is_string() || !is_marked(value.get_ref<const std::string&>())) return value;
  return boost::regex_replace(value.get<std::string>(), mark_pattern(), [this](const boost::smatch& mark) {
    const std::size_t number = mark[1].matched ? std::stoul(mark[1].str()) : 0;
    return number >= 1 && number <= values_.size() ? values_[number - 1] : mark.str();
  });
}

std::string secret_store::masked(std::string text) const {
  std::vector<std::string_view> secrets{credentials_.begin(), credentials_.end()};
  secrets.insert(secrets.end(), never_stored_.begin(), never_stored_.end());
  // One may be part of another, whose rest would show.
  std::ranges::stable_sort(secrets, std::greater{}, &std::string_view::size);
  for (const std::string_view secret : secrets)
    for (std::size_t at = 0; secret.size() >= shortest_masked && (at = text.find(secret, at)) != std::string::npos;
         at += std::string_view{plain_mark}.size())
      text.replace(at, secret.size(), plain_mark);
  return replace_credentials(text, [](const std::string& /*found*/) { return std::string{plain_mark}; });
}

std::optional<key_path> first_hidden_key(const json& config) {
  if (config.is_string() && is_marked(config.get_ref<const std::string&>())) return key_path{};
  if (!config.is_structured()) return std::nullopt;
  for (const auto& [name, inner] : config.items())
    if (std::optional<key_path> key = first_hidden_key(inner)) {
      if (config.is_object()) key->insert(key->begin(), name);
      return key;
    }
  return std::nullopt;
}

json without_command(json config) {
  for (const char* key : {"hook", "store", "store_timeout_secs", "notify", "track"}) config.erase(key);
  if (config.contains("task"))
    for (const char* key : {"env", "args"}) config["task"].erase(key);
  return config;
}

}  // namespace troupe

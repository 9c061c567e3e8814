#include "runtime/core/config/reader.hpp"

#include <fmt/format.h>

#include <cstdlib>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_errors = 50;
constexpr std::size_t longest_name = 64;

template <class T>
std::string type_text() {
  if constexpr (std::is_same_v<T, bool>) {
    return "true or false";
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return "whole number";
  } else if constexpr (std::is_same_v<T, double>) {
    return "number";
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "text";
  } else {
    return "list of " + type_text<typename T::value_type>() + "s";
  }
}

template <class T>
std::optional<T> convert(const json& value, bounds limits) {
  if constexpr (std::is_same_v<T, bool>) {
    if (value.is_boolean()) return value.get<bool>();
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    if (const auto whole = whole_number(value); whole && limits.admit(static_cast<double>(*whole))) return whole;
  } else if constexpr (std::is_same_v<T, double>) {
    if (value.is_number() && limits.admit(value.get<double>())) return value.get<double>();
  } else if constexpr (std::is_same_v<T, std::string>) {
    if (value.is_string() && value.get<std::string>().find('\0') == std::string::npos) return value.get<std::string>();
  } else if (value.is_array()) {
    T items;
    for (const json& item : value) {
      const auto converted = convert<typename T::value_type>(item, limits);
      if (!converted) return std::nullopt;
      items.push_back(*converted);
    }
    return items;
  }
  return std::nullopt;
}

template <class T>
T example_of(bounds limits) {
  if constexpr (std::is_same_v<T, bool>) {
    return true;
  } else if constexpr (std::is_arithmetic_v<T>) {
    for (const double candidate : {0.1, 100.0, 2.0, 1.0})
      if (limits.admit(candidate) && static_cast<T>(candidate) == candidate) return static_cast<T>(candidate);
    return static_cast<T>(limits.low);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return "...";
  } else {
    return {example_of<typename T::value_type>(limits)};
  }
}

/// Names become folder names, so they are held to what is safe in any path.
bool is_plain_name(const std::string& name) {
  return !name.empty() && name.size() <= longest_name && key_text({name}) == name;
}

/// The resolved config is read again, by workers and by people, and its paths must not be expanded twice.
void escape_variables(json& paths) {
  if (paths.is_array()) std::for_each(paths.begin(), paths.end(), escape_variables);
  if (!paths.is_string()) return;
  auto& text = paths.get_ref<std::string&>();
  for (std::size_t at = text.find("${"); at != std::string::npos; at = text.find("${", at + 4))
    text.insert(at + 1, "{$}");
}

}  // namespace

std::optional<std::int64_t> whole_number(const json& value) {
  if (value.is_number_integer()) return value.get<std::int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto number = value.get<double>();
  if (number != std::floor(number) || std::abs(number) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

bool bounds::admit(double value) const {
  return (value > low || (low_allowed && value == low)) && (value < high || (high_allowed && value == high));
}

std::string bounds::text() const {
  std::vector<std::string> parts;
  if (std::isfinite(low)) parts.push_back(fmt::format("{} {}", low_allowed ? "at least" : "above", low));
  if (std::isfinite(high)) parts.push_back(fmt::format("{} {}", high_allowed ? "at most" : "below", high));
  return parts.empty() ? "" : ", " + joined(parts, " and ");
}

config_reader::config_reader(const config_document& document, const json* previous, key_catalogue* catalogue)
    : document_{document}, previous_{previous}, catalogue_{catalogue} {}

void config_reader::refuse(const key_path& key, const std::string& what, const std::string& fix) {
  // A second complaint about one key would only be a consequence of the first.
  if (!refused_.insert(key).second || errors_.size() == most_errors) return;
  errors_.emplace_back(input_error{document_.origin(key) + ": " + abridged(key_text(key), 200), what, fix}.what());
}

json config_reader::finish() {
  // A mistyped key is usually the cause of the other errors, so it goes first.
  std::vector<std::string> others = std::exchange(errors_, {});
  key_path root;
  refuse_unknown(root, document_.tree());
  errors_.insert(errors_.end(), others.begin(), others.end());
  if (!errors_.empty()) throw input_error{joined(errors_, "\n")};
  for (const key_path& key : paths_)
    if (find_key(resolved_, key) != nullptr) escape_variables(make_key(resolved_, key));
  return std::move(resolved_);
}

void config_reader::refuse_unknown(key_path& table_key, const json& table) {
  const auto offered = offered_.find(table_key);
  if (offered == offered_.end() || refused_.contains(table_key) || !table.is_structured()) return;
  for (const auto& [name, value] : table.items()) {
    table_key.push_back(name);
    if (std::ranges::count(offered->second, name) > 0) {
      refuse_unknown(table_key, value);
    } else if (errors_.size() < most_errors) {
      refuse(table_key, "there is no such key", fix_for_unknown(table_key));
    }
    table_key.pop_back();
  }
}

std::string config_reader::fix_for_unknown(const key_path& key) const {
  const std::vector<std::string>& siblings = offered_.at({key.begin(), key.end() - 1});
  if (!closest(key.back(), siblings))
    for (const auto& [table, names] : offered_)
      if (std::ranges::count(names, key.back()) > 0)
        return table.empty() ? "move it above the first [section]" : fmt::format("move it to [{}]", key_text(table));
  return suggestion(key.back(), siblings);
}

key_path section::key_of(const std::string& name) const {
  key_path key;
  key.reserve(key_.size() + 1);
  key = key_;
  if (!name.empty()) key.push_back(name);
  return key;
}

const json* section::given(const std::string& name) const {
  const json* table = find_key(reader_->document_.tree(), key_);
  return table == nullptr ? nullptr : find_child(*table, name);
}

void section::offer(const std::string& name) const {
  std::vector<std::string>& names = reader_->offered_[key_];
  if (std::ranges::count(names, name) == 0) names.push_back(name);
  if (!applies_ && has(name)) refuse(name, "this applies only with " + condition_, "remove it");
}

void section::refuse(const std::string& name, const std::string& what, const std::string& fix) const {
  reader_->refuse(key_of(name), what, fix);
}

void section::record(const std::string& name, json value) const {
  if (applies_) make_key(reader_->resolved_, key_of(name)) = std::move(value);
}

section section::table(const std::string& name) const {
  offer(name);
  section child = *this;
  child.key_.push_back(name);
  child.pattern_ += name + ".";
  if (const json* value = given(name); value != nullptr && !value->is_object())
    refuse(name, "expected a table, found " + quoted_value(toml_value(*value)),
           fmt::format("write [{}] with keys below it, or {} = {{ key = value }}", key_text(child.key_), name));
  return child;
}

std::vector<section> section::named_tables(const std::string& name) const {
  const section parent = table(name);
  std::vector<section> tables;
  if (const json* value = given(name); value != nullptr && value->is_object()) {
    for (const auto& [own_name, entry] : value->items()) {
      if (!entry.is_object()) {
        parent.refuse(own_name, "this table needs a name", fmt::format("write [{}.NAME]", key_text(parent.key_)));
      } else if (!is_plain_name(own_name)) {
        parent.refuse(own_name, "this name cannot be used", "use up to 64 letters, digits, _ and -");
      } else {
        tables.push_back(parent.table(own_name));
        tables.back().pattern_ = parent.pattern_ + "NAME.";
      }
    }
  }
  return tables;
}

std::vector<section> section::named_tables(const setting& key) const {
  describe(key.name + ".NAME", {.rule = key.rule});
  return named_tables(key.name);
}

std::vector<section> section::table_list(const setting& key) const {
  const std::string& name = key.name;
  describe(name, {.rule = key.rule});
  offer(name);
  const json* value = given(name);
  if (value == nullptr) return {};
  if (!value->is_array()) {
    refuse(name, "expected a list of tables", fmt::format("write [[{}]], with two brackets", name));
    return {};
  }
  section list = *this;
  list.key_.push_back(name);
  if (!value->empty()) record(name, json::array_t(value->size(), json::object()));
  std::vector<section> tables;
  for (std::size_t index = 0; index < value->size(); ++index) {
    tables.push_back(list.table(std::to_string(index)));
    tables.back().pattern_ = pattern_ + name + ".";
  }
  return tables;
}

section section::when(bool applies, std::string condition) const {
  section narrowed = *this;
  if (applies_) narrowed.condition_ = std::move(condition);
  narrowed.applies_ = applies_ && applies;
  return narrowed;
}

void section::describe(const std::string& name, const key_description& description) const {
  if (reader_->catalogue_ != nullptr) reader_->catalogue_->try_emplace(pattern_ + name, description);
}

const json* section::any(const setting& key, std::string_view type, std::string_view fallback) const {
  offer(key.name);
  if (reader_->catalogue_ != nullptr) describe(key.name, {std::string{type}, std::string{fallback}, key.rule});
  return applies_ ? given(key.name) : nullptr;
}

template <class T>
std::optional<T> section::read(const setting& key, bounds limits, const T* fixed_default) const {
  const std::string& name = key.name;
  static const std::string type = type_text<T>();
  const bool described = fixed_default != nullptr && reader_->catalogue_ != nullptr;
  const json* value = any(key, type, described ? toml_value(*fixed_default) : "");
  if (value == nullptr) return std::nullopt;
  std::optional<T> converted = convert<T>(*value, limits);
  if (converted) {
    record(name, *converted);
  } else {
    const T example = fixed_default != nullptr ? *fixed_default : example_of<T>(limits);
    constexpr bool countable = !std::is_same_v<T, bool> && !std::is_same_v<T, std::string>;
    refuse(name,
           fmt::format("expected {}{}{}, found {}", countable ? "a " : "", type, limits.text(),
                       quoted_value(toml_value(*value))),
           fmt::format("write, for example, `{} = {}`", name, toml_value(example)));
  }
  return converted;
}

template <class T>
T section::value(const setting& key, const T& fallback, bounds limits) const {
  if (const auto found = read<T>(key, limits, &fallback)) return *found;
  record(key.name, fallback);
  return fallback;
}

template <class T>
std::optional<T> section::maybe(const setting& key, bounds limits) const {
  return read<T>(key, limits);
}

template <class T>
T section::required(const setting& key, std::string_view example, bounds limits) const {
  if (applies_ && !has(key.name))
    refuse(key.name, "this key is needed", fmt::format("add `{} = {}`", key.name, example));
  return read<T>(key, limits).value_or(T{});
}

template <class T>
T section::dependent(const setting& key, const T& fallback, bounds limits) const {
  if (const auto found = read<T>(key, limits)) return *found;
  record(key.name, fallback);
  return fallback;
}

template <class T>
std::optional<T> section::derived(const setting& key, std::optional<T> fallback, bounds limits) const {
  if (auto found = read<T>(key, limits)) return found;
  if (const json* kept = reader_->previous_ == nullptr ? nullptr : find_key(*reader_->previous_, key_of(key.name)))
    fallback = convert<T>(*kept, limits);
  if (!applies_) return std::nullopt;
  if (fallback) record(key.name, *fallback);
  return fallback;
}

bool section::check_among(const std::string& name, const std::string& word,
                          const std::vector<std::string>& options) const {
  if (std::ranges::count(options, word) > 0) return true;
  refuse(name, quoted_value(word) + " is not known", suggestion(word, options));
  return false;
}

std::string section::choice(const setting& key, const std::vector<std::string>& options) const {
  const std::string word = value(key, options.front());
  return check_among(key.name, word, options) ? word : options.front();
}

std::string section::file(const setting& key) const {
  const std::string& name = key.name;
  const json* value = any(key, "path");
  if (value == nullptr) return {};
  const auto written = convert<std::string>(*value, {});
  if (!written || written->empty()) {
    refuse(name, "expected a path, found " + quoted_value(toml_value(*value)), "write the path in quotes");
    return {};
  }
  std::string full = absolute(name, *written);
  record(name, full);
  return full;
}

std::string section::absolute(const std::string& name, const std::string& written) const {
  bool is_whole = true;
  std::string text = with_variables(
      written.starts_with("~/") ? "${HOME}" + written.substr(1) : written, [&](const std::string& variable) {
        refuse(name, fmt::format("the environment variable {} is not set", quoted_value(variable)),
               "set it, or write the path out; if the name itself holds a $, write that as ${$}");
        is_whole = false;
      });
  if (!is_whole) return text;
  reader_->paths_.insert(key_of(name));
  path full = std::filesystem::absolute(reader_->document_.file()).parent_path() / text;
  // After a symbolic link, ".." is not what it looks like.
  if (text.find("..") == std::string::npos) {
    full = full.lexically_normal();
  } else {
    std::error_code problem;
    const path folder = std::filesystem::weakly_canonical(full.parent_path(), problem);
    if (!problem) full = folder / full.filename();
  }
  if (!is_utf8(full.native()))
    refuse(name,
           fmt::format("the path {} is not in UTF-8, so the run's config could not hold it",
                       printable(shown_as_utf8(full.native()))),
           "rename the folder or file, or name it through a symbolic link whose path is UTF-8");
  return full;
}

#define TROUPE_READABLE(T)                                                         \
  template T section::value<T>(const setting&, const T&, bounds) const;            \
  template std::optional<T> section::maybe<T>(const setting&, bounds) const;       \
  template T section::required<T>(const setting&, std::string_view, bounds) const; \
  template T section::dependent<T>(const setting&, const T&, bounds) const;        \
  template std::optional<T> section::derived<T>(const setting&, std::optional<T>, bounds) const

TROUPE_READABLE(bool);
TROUPE_READABLE(std::int64_t);
TROUPE_READABLE(double);
TROUPE_READABLE(std::string);
TROUPE_READABLE(std::vector<std::int64_t>);
TROUPE_READABLE(std::vector<std::string>);

}  // namespace troupe

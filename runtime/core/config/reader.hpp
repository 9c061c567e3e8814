// Reads typed values out of a document. It collects every error rather than stopping at the first, builds the resolved
// config as it goes, and knows at the end which keys nobody asked for.
#pragma once

#include <set>

#include "runtime/core/config/change_rules.hpp"
#include "runtime/core/config/document.hpp"

namespace troupe {

/// What a number, or each number in a list, must lie within.
struct bounds {
  static constexpr double infinity = std::numeric_limits<double>::infinity();

  double low = -infinity;
  double high = infinity;
  bool low_allowed = false;
  bool high_allowed = false;

  bool admit(double value) const;
  std::string text() const;
};

constexpr bounds at_least(double low) { return {.low = low, .low_allowed = true}; }
constexpr bounds above(double low) { return {.low = low}; }
constexpr bounds between(double low, double high) { return {low, high, true, true}; }
/// From 0 up to, but without, 1.
inline constexpr bounds below_one{.low = 0, .high = 1, .low_allowed = true};

// Far beyond any real run, and low enough that steps times batches cannot overflow.
inline constexpr bounds step_count = between(1, 1e12);

/// What the parser knows of a key.
struct key_description {
  std::string type;
  std::string fallback;  // Empty if there is no fixed default.
  change_rule rule;
};
/// By keys such as "evaler.NAME.mode". A table that comes and goes as a whole is there too, with no type.
using key_catalogue = std::map<std::string, key_description>;

class config_reader {
public:
  /// `previous` is the run's stored config, if it is being continued.
  config_reader(const config_document& document, const json* previous, key_catalogue* catalogue);

  void refuse(const key_path& key, const std::string& what, const std::string& fix);

  /// Throws one `input_error` with every error, or else returns the resolved config.
  json finish();

private:
  friend class section;

  void refuse_unknown(key_path& table_key, const json& table);
  std::string fix_for_unknown(const key_path& key) const;

  const config_document& document_;
  const json* previous_;
  key_catalogue* catalogue_;
  json resolved_ = json::object();
  std::map<key_path, std::vector<std::string>> offered_;  // For each table, the keys that it may have.
  std::set<key_path> refused_;
  std::set<key_path> paths_;  // The keys whose variables have been expanded.
  std::vector<std::string> errors_;
};

/// One table of the config. T is bool, std::int64_t, double, std::string, or a vector of the last three.
class section {
public:
  explicit section(config_reader& reader) : reader_{&reader} {}

  section table(const std::string& name) const;
  /// The tables under `name`, which the user names.
  std::vector<section> named_tables(const std::string& name) const;
  /// The same, with the rule for adding or removing one.
  std::vector<section> named_tables(const setting& key) const;
  /// `[[name]]`.
  std::vector<section> table_list(const setting& key) const;

  /// The same table, whose keys are refused and left out of the resolved config unless `applies`.
  section when(bool applies, std::string condition) const;

  bool present() const { return find_key(reader_->document_.tree(), key_) != nullptr; }
  bool has(const std::string& name) const { return given(name) != nullptr; }
  const std::string& name() const { return key_.back(); }

  template <class T>
  T value(const setting& key, const T& fallback, bounds limits = {}) const;
  template <class T>
  std::optional<T> maybe(const setting& key, bounds limits = {}) const;
  /// `example` is a value to show in the error.
  template <class T>
  T required(const setting& key, std::string_view example, bounds limits = {}) const;
  /// A default that depends on other keys.
  template <class T>
  T dependent(const setting& key, const T& fallback, bounds limits = {}) const;
  /// A default that is chosen at the first start and then stays.
  template <class T>
  std::optional<T> derived(const setting& key, std::optional<T> fallback, bounds limits = {}) const;

  /// The first option is the default.
  std::string choice(const setting& key, const std::vector<std::string>& options) const;
  /// Refuses `word` unless it is among `options`.
  bool check_among(const std::string& name, const std::string& word, const std::vector<std::string>& options) const;

  /// Made absolute, with `${NAME}` and a leading `~` expanded, and `${$}` as a plain `$`. Empty if absent.
  std::string file(const setting& key) const;
  std::string absolute(const std::string& name, const std::string& written) const;

  /// A value of several possible shapes, which the caller checks and then records.
  const json* any(const setting& key, std::string_view type, std::string_view fallback = {}) const;
  void record(const std::string& name, json value) const;

  void refuse(const std::string& name, const std::string& what, const std::string& fix) const;

private:
  key_path key_of(const std::string& name) const;
  const json* given(const std::string& name) const;
  void offer(const std::string& name) const;
  void describe(const std::string& name, const key_description& description) const;
  template <class T>
  std::optional<T> read(const setting& key, bounds limits, const T* fixed_default = nullptr) const;

  config_reader* reader_;
  key_path key_;
  std::string pattern_;  // As the docs write it: "evaler.NAME.".
  bool applies_ = true;
  std::string condition_;
};

/// A whole number is a number, and 1e4 is whole.
std::optional<std::int64_t> whole_number(const json& value);

}  // namespace troupe

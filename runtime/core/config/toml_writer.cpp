// toml++ would sort the keys and write 0.1 as 0.10000000000000001, and people read these files.
#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/core/config/document.hpp"

namespace troupe {
namespace {

std::string toml_string(const std::string& text) {
  std::string quoted;
  // JSON's escapes are TOML's too, but TOML also forbids a bare DEL.
  for (const char letter : to_text(text)) quoted += letter == '\x7f' ? "\\u007f" : std::string(1, letter);
  return quoted;
}

std::string toml_key(const std::string& name) {
  const auto is_bare = [](unsigned char letter) { return std::isalnum(letter) != 0 || letter == '_' || letter == '-'; };
  return !name.empty() && std::ranges::all_of(name, is_bare) ? name : toml_string(name);
}

bool is_section(const key_path& key, const json& value) {
  if (!value.is_object()) return false;
  if (key.size() == 1) return true;
  if (key.front() == "optimizer") return key[1] == "group" && key.size() <= 3;
  return key.size() == 2 && key.front() != "train" && key.back() != "asha";
}

bool is_section_list(const key_path& key, const json& value) {
  return key.size() == 1 && value.is_array() && !value.empty() && value.front().is_object();
}

void write_table(const key_path& key, const json& table, const std::string& heading, std::string& out) {
  std::string own;
  std::string below;
  for (const auto& [name, value] : table.items()) {
    key_path child = key;
    child.push_back(name);
    if (is_section(child, value)) {
      write_table(child, value, fmt::format("\n[{}]\n", key_text(child)), below);
    } else if (is_section_list(child, value)) {
      for (const json& item : value) write_table(child, item, fmt::format("\n[[{}]]\n", key_text(child)), below);
    } else {
      own += fmt::format("{} = {}\n", toml_key(name), toml_value(value));
    }
  }
  if (!own.empty() || below.empty()) out += heading;
  out += own + below;
}

}  // namespace

std::string key_text(const key_path& key) {
  std::string text;
  for (const std::string& part : key) text += (text.empty() ? "" : ".") + toml_key(part);
  return text;
}

std::string toml_value(const json& value) {
  if (value.is_string()) return toml_string(value.get<std::string>());
  if (value.is_number_float()) {
    const std::string digits = fmt::to_string(value.get<double>());
    return digits.find_first_of(".en") == std::string::npos ? digits + ".0" : digits;
  }
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> parts;
  for (const auto& [name, item] : value.items())
    parts.push_back(value.is_object() ? toml_key(name) + " = " + toml_value(item) : toml_value(item));
  if (value.is_array()) return "[" + joined(parts) + "]";
  return parts.empty() ? "{}" : "{ " + joined(parts) + " }";
}

std::string to_toml(const json& tree) {
  std::string text;
  write_table({}, tree, "", text);
  return text;
}

}  // namespace troupe

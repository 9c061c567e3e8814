#include "runtime/core/config/document.hpp"

#include <fmt/format.h>
#include <toml++/toml.h>

#include <sstream>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/base/utf8.hpp"

namespace troupe {
namespace {

constexpr std::int64_t largest_config = 1 << 20;
constexpr std::size_t deepest = 64;
/// A table that outgrows its room copies all that lies below it.
constexpr std::size_t usual_keys = 16;

using origin_sink = std::function<void(const key_path&, std::uint32_t line)>;

[[noreturn]] void refuse_depth(const std::string& where) {
  throw input_error{where, fmt::format("this is nested more than {} levels deep", deepest), "flatten it"};
}

/// toml++ recurses once for each part of a dotted key, so a very long one has to be caught before it is parsed.
/// No valid value has this many dots outside its strings, and a quoted part does not end the count.
void check_dotted_keys(std::string_view toml, const std::string& where) {
  std::size_t line = 1;
  std::size_t dots = 0;
  std::string_view closing;  // What ends the string or comment that we are in.
  for (std::size_t at = 0; at < toml.size(); ++at) {
    const std::string_view rest = toml.substr(at);
    if (rest.front() == '\n') ++line;
    if (!closing.empty()) {
      if (rest.front() == '\\' && closing.front() == '"') {
        ++at;
      } else if (rest.starts_with(closing)) {
        at += closing.size() - 1;
        closing = {};
      }
    } else if (rest.starts_with(R"(""")") || rest.starts_with("'''")) {
      closing = rest.substr(0, 3);
      at += 2;
    } else if (rest.front() == '"' || rest.front() == '\'') {
      closing = rest.substr(0, 1);
    } else if (rest.front() == '#') {
      closing = "\n";
      dots = 0;
    } else if (std::string_view{"\n=,"}.find(rest.front()) != std::string_view::npos) {
      dots = 0;
    } else if (rest.front() == '.' && ++dots > deepest) {
      refuse_depth(fmt::format("{}:{}", where, line));
    }
  }
}

json convert(const toml::node& node, key_path& key, const origin_sink& note, const std::string& where) {
  if (key.size() > deepest) refuse_depth(fmt::format("{}:{}", where, node.source().begin.line));
  const auto descend = [&](const std::string& name, const toml::node& child, std::uint32_t line) {
    key.push_back(name);
    note(key, line);
    json value = convert(child, key, note, where);
    key.pop_back();
    return value;
  };
  if (const auto* table = node.as_table()) {
    std::vector<std::pair<const toml::key*, const toml::node*>> entries;
    for (const auto& [name, child] : *table) entries.emplace_back(&name, &child);
    std::ranges::stable_sort(entries, {}, [](const auto& entry) { return entry.first->source().begin.line; });
    json::object_t object;
    object.reserve(entries.size());
    for (const auto& [name, child] : entries)
      object.emplace_back(name->str(), descend(std::string{name->str()}, *child, name->source().begin.line));
    return object;
  }
  if (const auto* array = node.as_array()) {
    json items = json::array();
    for (const toml::node& child : *array)
      items.push_back(descend(std::to_string(items.size()), child, child.source().begin.line));
    return items;
  }
  if (const auto* value = node.as_string()) return value->get();
  if (const auto* value = node.as_integer()) return value->get();
  if (const auto* value = node.as_floating_point()) return value->get();
  if (const auto* value = node.as_boolean()) return value->get();
  std::ostringstream date;
  node.visit([&](const auto& value) { date << value; });
  return date.str();
}

std::string syntax_fix(std::string_view line) {
  for (const char* quote : {"“", "”", "‘", "’"})
    if (line.find(quote) != std::string_view::npos) return "use straight quotes (\") in place of curly ones";
  if (line.find('\\') != std::string_view::npos) return "write paths with / or in 'single quotes'";
  if (line.find("\xc2\xa0") != std::string_view::npos) return "replace the no-break space with a plain one";
  return "write TOML: key = \"text\", key = 0.5, key = true, key = [1, 2] or [section]; this line is " +
         quoted_value(trimmed(line));
}

/// Old Mac line ends, and the end-of-file byte of DOS, are not TOML but have only one meaning.
std::string with_plain_line_ends(std::string text) {
  if (text.ends_with('\x1a')) text.pop_back();
  for (std::size_t at = 0; at < text.size(); ++at)
    if (text[at] == '\r' && (at + 1 == text.size() || text[at + 1] != '\n')) text[at] = '\n';
  return text;
}

bool has_only_utf8(const json& value) {
  if (value.is_structured()) return std::all_of(value.begin(), value.end(), has_only_utf8);
  return !value.is_string() || is_utf8(value.get_ref<const std::string&>());
}

}  // namespace

const json* find_child(const json& node, const std::string& name) {
  if (node.is_array() && !name.empty() && name.size() < 9 && name.find_first_not_of("0123456789") == name.npos)
    return std::stoul(name) < node.size() ? &node[std::stoul(name)] : nullptr;
  const auto found = node.find(name);
  return found == node.end() ? nullptr : &*found;
}

const json* find_key(const json& tree, const key_path& key) {
  const json* node = &tree;
  for (auto part = key.begin(); node != nullptr && part != key.end(); ++part) node = find_child(*node, *part);
  return node;
}

json& make_key(json& tree, const key_path& key) {
  json* node = &tree;
  for (const std::string& part : key) {
    if (node->is_array() && find_child(*node, part) != nullptr) {
      node = &(*node)[std::stoul(part)];
      continue;
    }
    if (!node->is_object()) *node = json::object();
    node->get_ref<json::object_t&>().reserve(usual_keys);
    node = &(*node)[part];
  }
  return *node;
}

config_document config_document::load(const path& file) {
  try {
    if (real_file_system().open_for_reading(file)->size() > largest_config)
      throw input_error{file.string(), "a config may be at most 1 MiB", "name the TOML config, not a data file"};
    return parse(with_plain_line_ends(text_of_file(read_whole(real_file_system(), file))), file);
  } catch (const storage_error& error) {
    throw input_error{fmt::format("{}\n  fix: name a TOML config; `troupe init DIR` writes one", error.what())};
  }
}

config_document config_document::parse(std::string_view toml, const path& file) {
  config_document document;
  document.file_ = file;
  const std::string name = file.string();
  check_dotted_keys(toml, name);
  try {
    key_path root;
    const origin_sink note = [&](const key_path& key, std::uint32_t line) {
      document.origins_[key] = fmt::format("{}:{}", name, line);
    };
    document.tree_ = convert(toml::parse(toml), root, note, name);
  } catch (const toml::parse_error& error) {
    const std::vector<std::string> lines = split(toml, '\n');
    const std::size_t line = std::clamp<std::size_t>(error.source().begin.line, 1, lines.size());
    throw input_error{fmt::format("{}:{}", name, line), std::string{error.description()}, syntax_fix(lines[line - 1])};
  }
  return document;
}

void config_document::assign(std::string_view assignment) {
  const std::string where = "--set " + abridged(assignment, 200);
  const std::size_t equals = assignment.find('=');
  const auto parse_pair = [&](std::string_view key, std::string_view value) -> std::optional<json> {
    const std::string line = fmt::format("{} = {}", key, value);
    check_dotted_keys(line, where);
    try {
      key_path root;
      return convert(toml::parse(line), root, [](const key_path&, std::uint32_t) {}, where);
    } catch (const toml::parse_error&) {
      return std::nullopt;
    }
  };
  const std::optional<json> keyed = parse_pair(assignment.substr(0, equals), "0");
  if (equals == std::string_view::npos || !keyed || keyed->empty())
    throw input_error{where, "expected KEY=VALUE", "write, for example, --set train.max_steps=500"};
  key_path key;
  for (const json* node = &*keyed; node->is_object() && !node->empty(); node = &node->front())
    key.push_back(node->begin().key());
  const std::string_view value = trimmed(assignment.substr(equals + 1));
  const std::optional<json> parsed = parse_pair("value", value);
  set(key, parsed && parsed->size() == 1 ? parsed->front() : json(value), where);
}

void config_document::set(const key_path& key, json value, std::string origin) {
  if (!has_only_utf8(value))
    throw input_error{shown_as_utf8(origin), "this is not in UTF-8, so the run's config could not hold it",
                      "write it in UTF-8; if it names a file, rename that"};
  make_key(tree_, key) = std::move(value);
  std::erase_if(origins_, [&](const auto& entry) {
    return entry.first.size() > key.size() && std::equal(key.begin(), key.end(), entry.first.begin());
  });
  for (key_path table = key; table.pop_back(), !table.empty();) origins_.try_emplace(table, origin);
  origins_[key] = std::move(origin);
}

std::string config_document::origin(key_path key) const {
  for (; !key.empty(); key.pop_back())
    if (const auto found = origins_.find(key); found != origins_.end()) return found->second;
  return file_.string();
}

}  // namespace troupe

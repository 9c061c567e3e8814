#include "runtime/views/report/decode_samples.hpp"

#include <openssl/evp.h>

#include <fstream>

#include "messages/json.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

constexpr std::size_t most_columns = 32;
constexpr std::int64_t most_bytes = 64 << 20;
constexpr std::array media_types{std::pair{cell_kind::image, "image/png"}, std::pair{cell_kind::audio, "audio/wav"}};

std::string url_start(const char* type) { return std::string{"data:"} + type + ";base64,"; }

decoded_cell cell_of(const json& value) {
  constexpr std::size_t longest = 1000;
  if (!value.is_string()) return {.text = abridged(to_text(value), longest)};
  const auto& text = value.get_ref<const std::string&>();
  for (const auto& [kind, type] : media_types)
    if (text.starts_with(url_start(type))) return {kind};
  return {.text = abridged(text, longest)};
}

/// Empty if it is anything but numbers.
std::vector<double> numbers_in(const json& value, bool texts_are_numbers) {
  if (value.is_number()) return {value.get<double>()};
  std::vector<double> numbers;
  const auto add = [&](const json& item) {
    if (item.is_number()) numbers.push_back(item.get<double>());
    return item.is_number();
  };
  const auto add_word = [&](const std::string& word) { return add(json::parse(word, nullptr, false)); };
  const bool all = value.is_string()
                       ? texts_are_numbers && std::ranges::all_of(split(value.get<std::string>(), ' '), add_word)
                       : value.is_array() && std::all_of(value.begin(), value.end(), add);
  return all ? numbers : std::vector<double>{};
}

class table_builder {
public:
  explicit table_builder(const decode_reading& reading) : reading_{reading} {}

  void add(json fields, std::int64_t offset) {
    decoded_row row{fields["row"].is_number_integer() ? fields["row"].get<std::int64_t>() : table_.rows, offset};
    fields.erase("row");
    judge(fields, row);
    ++table_.rows;
    table_.judged += row.is_right ? 1 : 0;
    table_.wrong += row.is_right == false ? 1 : 0;
    const bool is_early = table_.first_rows.size() < reading_.kept;
    const bool is_early_and_wrong = row.is_right == false && table_.first_wrong_rows.size() < reading_.kept;
    if (!is_early && !is_early_and_wrong) return;
    for (const auto& [key, value] : fields.items())
      if (has_column(key)) row.cells[key] = cell_of(value);
    if (is_early) table_.first_rows.push_back(row);
    if (is_early_and_wrong) table_.first_wrong_rows.push_back(std::move(row));
  }

  decode_table finish(bool is_whole) {
    table_.exists = true;
    table_.is_whole = is_whole;
    table_.regresses = has_fraction_ && !has_other_than_numbers_;
    return std::move(table_);
  }

private:
  bool has_column(const std::string& key) {
    if (std::ranges::count(table_.columns, key) > 0) return true;
    if (table_.columns.size() == most_columns) return false;
    table_.columns.push_back(key);
    return true;
  }

  void judge(const json& fields, decoded_row& row) {
    constexpr std::array reference_keys{"reference", "target", "label"};
    const auto* const key =
        std::ranges::find_if(reference_keys, [&](const char* name) { return fields.contains(name); });
    const auto reference = key == reference_keys.end() ? fields.end() : fields.find(*key);
    auto prediction = fields.find("prediction");
    if (prediction == fields.end() && reference != fields.end() && fields.size() == 2)
      prediction = reference == fields.begin() ? std::next(reference) : fields.begin();
    // Two pictures are never the same bytes, and one with its label is no prediction.
    if (prediction != fields.end() && cell_of(*prediction).kind != cell_kind::text) prediction = fields.end();
    if (prediction != fields.end()) table_.answer = prediction.key();
    if (const auto correct = fields.find("correct");
        correct != fields.end() && (correct->is_boolean() || correct->is_number())) {
      row.is_right = *correct != false && *correct != 0;
      has_other_than_numbers_ = true;
    } else if (reference != fields.end() && prediction != fields.end() && !reference->is_null()) {
      row.is_right = *reference == *prediction;
      measure(*reference, *prediction, row);
    }
  }

  void measure(const json& reference, const json& prediction, decoded_row& row) {
    const std::vector<double> wanted = numbers_in(reference, reading_.texts_are_numbers);
    const std::vector<double> got = numbers_in(prediction, reading_.texts_are_numbers);
    has_other_than_numbers_ = has_other_than_numbers_ || wanted.empty();
    if (wanted.empty() || wanted.size() != got.size()) return;
    double distance = 0;
    for (std::size_t at = 0; at < got.size(); ++at) {
      distance += std::abs(got[at] - wanted[at]);
      has_fraction_ |= got[at] != std::round(got[at]) || wanted[at] != std::round(wanted[at]);
    }
    row.error = got.size() == 1 ? got[0] - wanted[0] : distance / static_cast<double>(got.size());
  }

  decode_reading reading_;
  decode_table table_;
  bool has_fraction_ = false;
  bool has_other_than_numbers_ = false;
};

}  // namespace

decode_table read_decode_table(const path& file, const decode_reading& reading) {
  std::ifstream in{file};
  if (!in) return {};
  table_builder table{reading};
  std::int64_t offset = 0;
  std::string line;
  for (std::int64_t count = 0; count < reading.most_rows && offset < most_bytes && std::getline(in, line); ++count) {
    if (json fields = json::parse(line, nullptr, false); fields.is_object()) table.add(std::move(fields), offset);
    offset += std::ssize(line) + 1;
  }
  return table.finish(in.peek() == std::ifstream::traits_type::eof());
}

std::optional<media_file> read_media(const path& file, const decoded_row& row, const std::string& column) {
  std::ifstream in{file};
  std::string line;
  std::getline(in.seekg(row.offset), line);
  const json fields = json::parse(line, nullptr, false);
  if (!fields.contains(column) || !fields.at(column).is_string()) return std::nullopt;
  const std::string_view url = fields.at(column).get_ref<const std::string&>();
  for (const auto& [kind, type] : media_types) {
    if (!url.starts_with(url_start(type))) continue;
    const std::string_view text = url.substr(url_start(type).size());
    std::string bytes(text.size(), '\0');
    const int size =
        EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                        reinterpret_cast<const unsigned char*>(&*text.begin()), static_cast<int>(text.size()));
    bytes.resize(static_cast<std::size_t>(std::max<std::ptrdiff_t>(0, size - std::ranges::count(text, '='))));
    return media_file{type, std::move(bytes)};
  }
  return std::nullopt;
}

}  // namespace troupe

#include "runtime/views/dashboard/page_view.hpp"

#include <charconv>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

template <class Number, class... Base>
std::optional<Number> number_in(std::string_view text, Base... base) {
  Number number{};
  const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  const bool is_whole = problem == std::errc{} && end == text.data() + text.size();
  return is_whole && std::isfinite(static_cast<double>(number)) ? std::optional{number} : std::nullopt;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = text[at] == '%' ? number_in<unsigned char>(text.substr(at + 1, 2), 16) : std::nullopt;
    if (byte) {
      decoded += static_cast<char>(*byte);
      at += 2;
    } else {
      decoded += text[at] == '+' ? ' ' : text[at];
    }
  }
  return decoded;
}

}  // namespace

page_view page_view::parse(std::string_view query) {
  page_view view;
  for (const std::string& pair : split(query, '&')) {
    const std::size_t equals = pair.find('=');
    if (equals == std::string::npos) continue;
    const std::string key = pair.substr(0, equals);
    const std::string value = percent_decoded(pair.substr(equals + 1));
    if (key == "run") view.run = value;
    if (key == "trial") view.trial = number_in<trial_id>(value);
    if (key == "x") view.range.by_time = value == "time";
    if (key == "from") view.range.from = number_in<double>(value).value_or(view.range.from);
    if (key == "to") view.range.to = number_in<double>(value).value_or(view.range.to);
    if (key == "incident") view.incident = number_in<std::int64_t>(value);
    if (key == "decodes") view.decodes = number_in<step_number>(value);
    if (key == "page") view.page = number_in<std::int64_t>(value);
    if (key == "seen") view.seen = value;
    if (key == "job") view.job = value;
    if (key == "row") view.row = number_in<std::int64_t>(value).value_or(0);
    if (key == "column") view.column = value;
    // TRIAL:RUN, of which either may be empty.
    if (const std::size_t colon = value.find(':');
        key == "pick" && colon != std::string::npos && view.picks.size() < most_picks)
      view.picks.push_back({value.substr(colon + 1), number_in<trial_id>(value.substr(0, colon))});
  }
  return view;
}

}  // namespace troupe

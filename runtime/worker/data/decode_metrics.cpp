#include "runtime/worker/data/decode_metrics.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/data/tokens.hpp"

namespace troupe {
namespace {

void add_to(weighted_sum& total, double sum, double weight = 1) {
  total.sum += sum;
  total.weight += weight;
}

void add_absolute_errors(weighted_sum& total, const std::vector<double>& wanted, const std::vector<double>& got) {
  // Any number here would pass for a result.
  if (wanted.empty() || wanted.size() != got.size()) return add_to(total, NAN);
  for (std::size_t index = 0; index < wanted.size(); ++index) add_to(total, std::abs(wanted[index] - got[index]));
}

void add_classes(weighted_sum& total, const std::vector<double>& wanted, const std::vector<double>& got) {
  const auto is_share = [](double value) { return value >= 0 && value <= 1; };
  if (got.size() == 1 && wanted.size() > 1 && std::ranges::all_of(wanted, is_share)) {
    const auto likeliest = std::ranges::max_element(wanted) - wanted.begin();
    return add_to(total, got.front() == static_cast<double>(likeliest) ? 1 : 0);
  }
  const bool fits = got.size() <= wanted.size();
  for (std::size_t index = 0; index < wanted.size(); ++index)
    if (wanted[index] != padding_target)
      add_to(total, fits && index < got.size() && got[index] == wanted[index] ? 1 : 0);
}

}  // namespace

std::vector<double> values_in(std::string_view text) {
  constexpr std::string_view between_numbers = "[], ";
  if (!text.starts_with('[') && text.find_first_of(between_numbers) != std::string_view::npos) return {};
  std::vector<double> values;
  for (std::size_t start = 0; (start = text.find_first_not_of(between_numbers, start)) != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(between_numbers, start) - start);
    double& value = values.emplace_back(word == "true" ? 1 : 0);
    const auto [end, problem] = std::from_chars(word.begin(), word.end(), value);
    if ((problem != std::errc{} || end != word.end()) && word != "true" && word != "false") return {};
    start += word.size();
  }
  return values;
}

void add_decoded_row(const task_config& task, const answer& target, const answer& predicted,
                     std::map<std::string, weighted_sum>& metrics) {
  if (regresses(task)) return add_absolute_errors(metrics["mae"], target.values, predicted.values);
  const bool numeric = !target.values.empty();
  if (classifies(task) && numeric) return add_classes(metrics["accuracy"], target.values, predicted.values);
  const bool same = target.text == predicted.text || (numeric && target.values == predicted.values);
  if (task.kind != "seq2seq") add_to(metrics["accuracy"], same ? 1 : 0);
  if (classifies(task)) return;
  const auto wanted = tokens_of(target.text, task.target_tokens);
  const double errors =
      same ? 0 : static_cast<double>(edit_distance(wanted, tokens_of(predicted.text, task.target_tokens)));
  add_to(metrics["token_error_rate"], errors, static_cast<double>(wanted.size()));
  add_to(metrics["sequence_error_rate"], std::min(errors, 1.0));
}

}  // namespace troupe

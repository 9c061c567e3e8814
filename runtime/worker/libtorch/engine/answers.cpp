#include "runtime/worker/libtorch/engine/answers.hpp"

#include <ATen/ATen.h>

#include "runtime/worker/data/cell_text.hpp"
#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/libtorch/engine/model.hpp"
#include "runtime/worker/libtorch/tasks/numeric_task.hpp"

namespace troupe {
namespace {

std::vector<answer> rows_as_answers(const at::Tensor& values) {
  const at::Tensor numbers = values.detach().cpu().to(at::kDouble).contiguous();
  const double* next = numbers.const_data_ptr<double>();
  std::vector<answer> answers(static_cast<std::size_t>(numbers.size(0)));
  for (answer& row : answers) {
    row.values.assign(next, next + (numbers.numel() / numbers.size(0)));
    next += row.values.size();
  }
  return answers;
}

/// With the digits of a float32 if those lose nothing beside the targets' spread. Times near 1.7e9 need more.
std::string regression_text(const std::vector<double>& values, double spread) {
  return numbers_text(values, std::ranges::all_of(values, [&](double value) {
                        return std::abs(value) <= std::numeric_limits<float>::max() &&
                               std::abs(static_cast<float>(value) - value) <= 1e-5 * spread;
                      }));
}

/// Labels that are numbers are in the order of their values.
bool has_equal_numbers(const std::vector<std::string>& labels) {
  const auto equal = [](const std::string& left, const std::string& right) {
    const std::optional<double> number = parse_number(left, '.', false);
    return number && number == parse_number(right, '.', false);
  };
  return std::ranges::adjacent_find(labels, equal) != labels.end();
}

}  // namespace

std::vector<answer> answers_of(task& model, const batch& examples, const head_schema& schema, std::int64_t beam_size) {
  auto* numeric = dynamic_cast<numeric_task*>(&model);
  if (numeric == nullptr) {
    std::vector<answer> answers;
    for (const std::string& text : predictions_for(model, examples, schema, beam_size))
      answers.push_back({text, values_in(text)});
    return answers;
  }
  std::vector<answer> answers = rows_as_answers(numeric->predicted_values(examples));
  for (answer& row : answers) {
    if (schema.labels.empty()) {
      row.text = regression_text(row.values, schema.target.scale);
    } else {
      row.text = schema.labels.at(static_cast<std::size_t>(row.values.front()));
      row.values = values_in(row.text);
    }
  }
  return answers;
}

std::vector<answer> answers_from(std::vector<std::string> texts, const at::Tensor& values) {
  const bool by_row = values.defined() && values.dim() > 0 && values.size(0) == std::ssize(texts) &&
                      values.layout() == at::kStrided && !values.is_complex();
  std::vector<answer> answers = by_row ? rows_as_answers(values) : std::vector<answer>(texts.size());
  for (std::size_t row = 0; row < texts.size(); ++row) {
    if (!by_row && texts[row].starts_with('[')) answers[row].values = values_in(texts[row]);
    answers[row].text = std::move(texts[row]);
  }
  return answers;
}

answer_writer::answer_writer(const task_config& config, const head_schema& schema)
    : config_{config}, schema_{schema}, as_text_{schema.spellings_apart && has_equal_numbers(schema.labels)} {}

std::string answer_writer::operator()(const answer& written) const {
  return as_text_ ? to_text(written.text) : prediction_json(written.text, config_, schema_);
}

}  // namespace troupe

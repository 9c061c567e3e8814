// Sequence pairs: each line is a source, a tab, and a target.
#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <unordered_map>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/input_file.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/data_source.hpp"
#include "runtime/worker/data/fault_list.hpp"
#include "runtime/worker/data/pair_file.hpp"
#include "runtime/worker/data/tokens.hpp"

namespace troupe {
namespace {

using part = batch_memory::part;

/// Attention needs memory for source times target tokens, in every row of the batch.
constexpr std::size_t most_tokens = 4096;

/// One side of every pair, as token numbers that end in `end_token`.
class numbered_side {
public:
  numbered_side(const pair_rows& pairs, const std::vector<std::string>& texts,
                const std::vector<std::string>& vocabulary, const std::string& unit, std::vector<std::string>& notes,
                fault_list& faults) {
    std::unordered_map<std::string_view, std::int32_t> numbers;
    for (const std::string& token : vocabulary) numbers.emplace(token, first_plain_token + std::ssize(numbers));
    for (std::size_t row = 0; row < texts.size(); ++row) {
      const std::vector<std::string_view> tokens = tokens_of(texts[row], unit);
      if (tokens.size() > most_tokens)
        faults.add(pairs.lines[row], {fmt::format("{}:{}", pairs.file, pairs.lines[row]),
                                      fmt::format("this line has {} {} on one side, and the most is {}", tokens.size(),
                                                  unit, most_tokens),
                                      "split it into shorter pairs"});
      for (const std::string_view token : tokens) {
        const auto found = numbers.find(token);
        tokens_.push_back(found == numbers.end() ? std::int32_t{unknown_token} : found->second);
      }
      tokens_.push_back(end_token);
      starts_.push_back(tokens_.size());
    }
    const auto glued =
        std::ranges::find_if(texts, [](const std::string& text) { return text.find("\u00a0") != std::string::npos; });
    if (unit == "words" && glued != texts.end())
      notes.push_back(fmt::format("{}:{}: a no-break space does not part words; if it should, make it a plain one",
                                  pairs.file, pairs.lines[static_cast<std::size_t>(glued - texts.begin())]));
    if (const auto unseen = std::ranges::count(tokens_, unknown_token); unseen > 0)
      notes.push_back(fmt::format("{}: {} not in the training rows", pairs.file, counted(unseen, "token")));
  }

  void gather(row_list rows, part which, batch_memory& batch) const {
    std::int64_t longest = 0;
    for (const std::int64_t row : rows) longest = std::max(longest, std::ssize(tokens_at(row)));
    std::int64_t* into = batch.integers(which, {std::ssize(rows), longest});
    std::fill_n(into, std::ssize(rows) * longest, padding_token);
    for (const std::int64_t row : rows) std::ranges::copy(tokens_at(row), std::exchange(into, into + longest));
  }

private:
  std::span<const std::int32_t> tokens_at(std::int64_t row) const {
    const auto index = static_cast<std::size_t>(row);
    return std::span{tokens_}.subspan(starts_[index], starts_[index + 1] - starts_[index]);
  }

  std::vector<std::int32_t> tokens_;
  std::vector<std::size_t> starts_{0};
};

class pair_examples final : public examples {
public:
  pair_examples(const pair_rows& pairs, const head_schema& schema, const task_config& task,
                std::vector<std::string>& notes, fault_list& faults)
      : pairs_{pairs},
        sources_{pairs, pairs.sources, schema.source_tokens, task.source_tokens, notes, faults},
        targets_{pairs, pairs.targets, schema.target_tokens, task.target_tokens, notes, faults} {}

  void gather(row_list rows, batch_memory& batch) const override {
    sources_.gather(rows, part::inputs, batch);
    if (!pairs_.targets.empty()) targets_.gather(rows, part::targets, batch);
  }

  std::string reference(std::int64_t row) const override { return pairs_.targets[static_cast<std::size_t>(row)]; }

private:
  const pair_rows& pairs_;
  numbered_side sources_;
  numbered_side targets_;
};

class pair_source final : public data_source {
public:
  explicit pair_source(pair_rows pairs) : pairs_{std::move(pairs)} {}

  data_form form() const override { return data_form::pairs; }
  std::int64_t rows() const override { return std::ssize(pairs_.lines); }
  std::string fingerprint() const override { return content_fingerprint(pairs_.file); }
  std::string description() const override { return "pairs of sequences"; }

  head_schema learn(const std::vector<training_rows>& training, const task_config& task) const override {
    head_schema schema{.form = data_form::pairs, .targets = target_form::tokens};
    std::set<std::string_view> sources;
    std::set<std::string_view> targets;
    for (const training_rows& part : training) {
      const pair_rows& pairs = dynamic_cast<const pair_source&>(*part.source).pairs_;
      for (const std::int64_t row : part.rows) {
        const auto source = tokens_of(pairs.sources[static_cast<std::size_t>(row)], task.source_tokens);
        const auto target = tokens_of(pairs.targets[static_cast<std::size_t>(row)], task.target_tokens);
        sources.insert(source.begin(), source.end());
        targets.insert(target.begin(), target.end());
        schema.longest_target = std::max(schema.longest_target, std::ssize(target));
      }
    }
    schema.source_tokens = {sources.begin(), sources.end()};
    schema.target_tokens = {targets.begin(), targets.end()};
    schema.outputs = first_plain_token + std::ssize(targets);
    return schema;
  }

  std::unique_ptr<examples> encode(const head_schema& schema, const task_config& task,
                                   std::vector<std::string>& notes) const override {
    if (!pairs_.note.empty()) notes.push_back(pairs_.note);
    fault_list faults;
    auto encoded = std::make_unique<pair_examples>(pairs_, schema, task, notes, faults);
    faults.refuse_any();
    return encoded;
  }

private:
  pair_rows pairs_;
};

}  // namespace

std::unique_ptr<data_source> load_pairs(const std::string& file, bool with_targets,
                                        const std::vector<std::string>& columns) {
  return std::make_unique<pair_source>(read_pairs(file, with_targets, columns));
}

}  // namespace troupe

#include "runtime/core/journal/findings_text.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <ranges>

#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

std::string file_and_line(const code_place& place) {
  return fmt::format("{}:{}", std::filesystem::path{place.file}.filename().string(), place.line);
}

std::string place_with_text(const code_place& place) {
  return fmt::format("{}, in {}{}", file_and_line(place), place.function, place.text.empty() ? "" : ": " + place.text);
}

/// "1, 2 and 3".
std::string in_words(std::vector<std::string> names) {
  if (names.size() < 2) return joined(names);
  const std::string last = names.back();
  names.pop_back();
  return joined(names) + " and " + last;
}

int weakness_of(const step_findings& found) {
  if (!found.blamed.empty()) return 0;
  if (found.origin && found.origin->kind != origin_kind::elsewhere) return 1;
  return found.fault != step_fault::none ? 2 : 3;
}

std::string blame_text(const std::vector<blamed_row>& blamed) {
  const blamed_row& first = blamed.front();
  std::vector<std::string> names;
  names.reserve(blamed.size());
  for (const blamed_row& row : blamed) names.push_back(row.index.empty() ? std::to_string(row.place) : row.index);
  const bool is_one = names.size() == 1;
  const std::string rows =
      fmt::format("{} {}{}", is_one ? "row" : "rows", in_words(names), first.index.empty() ? " of the batch" : "");
  if (first.holds.empty()) return "the step is fine without " + rows;
  const bool are_alike = std::ranges::all_of(
      blamed, [&](const blamed_row& row) { return row.holds == first.holds && row.input == first.input; });
  return fmt::format("{} {} {}", rows, is_one ? "holds" : "hold",
                     are_alike ? first.holds + " in " + first.input : "values that are not finite");
}

std::string origin_text(const fault_origin& origin) {
  const std::string where = (origin.module.empty() ? "" : " in " + origin.module) +
                            (origin.place ? ", at " + file_and_line(*origin.place) : "");
  switch (origin.kind) {
  case origin_kind::input:
    return "the batch holds " + origin.value;
  case origin_kind::output:
    return fmt::format("{} gave {}{}", origin.operation, origin.value, where);
  case origin_kind::gradient:
    return fmt::format("the gradient of {} was {}{}", origin.operation, origin.value, where);
  default:
    return fmt::format("{} was given {}{}", origin.operation, origin.value, where);
  }
}

std::string layer_text(const layer_change& layer) {
  return fmt::format("the gradient of {} is {:.3g} times that of the step before, and its update {:.3g} times",
                     layer.name, layer.gradient, layer.update);
}

std::string cause_of_one(const step_findings& found) {
  std::vector<std::string> parts;
  if (found.origin && !is_in_rows(found)) parts.push_back(origin_text(*found.origin));
  if (!found.blamed.empty()) parts.push_back(blame_text(found.blamed));
  if (parts.empty() && !found.layers.empty()) parts.push_back(layer_text(found.layers.front()));
  return joined(parts, ", and ");
}

std::string outcome_text(const step_findings& found) {
  const auto shown = [](double value) { return std::isnan(value) ? "nan" : fmt::format("{:.6g}", value); };
  std::string text = fmt::format("made again, step {} ", found.step);
  text += found.loss ? "gave a loss of " + shown(*found.loss) : "logged no loss";
  if (found.loss_before) text += ", where the step before gave " + shown(*found.loss_before);
  return found.spoilt.empty() ? text : fmt::format("{}, and left {} not finite", text, found.spoilt);
}

void add_lines(const step_findings& found, std::vector<std::string>& lines) {
  constexpr std::size_t rows_shown = 16;
  if (found.step > 0) lines.push_back(outcome_text(found));
  if (found.origin && found.origin->place && found.origin->kind != origin_kind::input && !is_in_rows(found))
    lines.push_back("it began at " + place_with_text(*found.origin->place));
  for (const layer_change& layer : found.layers) lines.push_back(layer_text(layer));
  if (!found.rows.empty()) {
    const auto shown = found.rows | std::views::take(rows_shown);
    const std::int64_t more = found.row_count - std::ssize(shown);
    lines.push_back(fmt::format("its rows were {}{}", joined({shown.begin(), shown.end()}),
                                more > 0 ? fmt::format(" and {} more", more) : ""));
  }
  if (found.rows_were_tried && found.blamed.empty()) lines.emplace_back("no few rows are to blame");
  if (!found.batch_file.empty()) lines.push_back("the batch is in " + found.batch_file);
  if (!found.failure.empty()) lines.push_back("the autopsy was cut short: " + found.failure);
}

/// Processes that stood alike.
struct stack_group {
  const process_stack* first = nullptr;
  std::vector<std::string> ranks;
};

/// A loader's worker that is at work comes first, and then the smallest group.
std::vector<stack_group> grouped(const std::vector<process_stack>& stacks) {
  std::vector<stack_group> groups;
  for (const process_stack& stack : stacks) {
    if (stack.is_loader_worker && !stack.own) continue;
    auto group = std::ranges::find_if(groups, [&](const stack_group& known) {
      return known.first->own == stack.own && known.first->is_loader_worker == stack.is_loader_worker &&
             known.first->frames.empty() == stack.frames.empty();
    });
    if (group == groups.end()) group = groups.insert(group, {&stack});
    if (const std::string rank = std::to_string(stack.rank); std::ranges::count(group->ranks, rank) == 0)
      group->ranks.push_back(rank);
  }
  std::ranges::stable_sort(groups, {}, [](const stack_group& group) {
    return std::pair{!group.first->is_loader_worker, group.ranks.size()};
  });
  return groups;
}

bool has_ranks(const std::vector<process_stack>& stacks) {
  return std::ranges::any_of(stacks, [](const process_stack& stack) { return stack.rank > 0; });
}

std::string who_is_in(stack_group group, bool names_ranks) {
  constexpr std::size_t most = 8;
  const std::size_t count = group.ranks.size();
  if (count > most) group.ranks = {fmt::format("{} and {} more", group.ranks.front(), count - 1)};
  const std::string ranks = fmt::format("{} {}", count == 1 ? "rank" : "ranks", in_words(group.ranks));
  if (!group.first->is_loader_worker) return names_ranks ? ranks : "the script";
  return names_ranks ? "a loader worker of " + ranks : "a loader worker";
}

}  // namespace

bool is_in_rows(const step_findings& found) { return !found.blamed.empty() && !found.blamed.front().holds.empty(); }

std::vector<step_findings> worth_telling(std::vector<step_findings> by_rank) {
  constexpr std::size_t most = 4;
  std::ranges::sort(by_rank, {}, [](const step_findings& found) { return std::pair{weakness_of(found), found.rank}; });
  if (by_rank.empty()) return {};
  const int least = weakness_of(by_rank.front());
  std::erase_if(by_rank, [&](const step_findings& found) { return weakness_of(found) > least; });
  by_rank.resize(std::min(by_rank.size(), least < 2 ? most : 1));
  return by_rank;
}

std::string cause_in(const std::vector<step_findings>& autopsy) {
  if (autopsy.empty()) return "";
  const std::string cause = cause_of_one(autopsy.front());
  const int rank = autopsy.front().rank;
  return cause.empty() || rank == 0 ? cause : fmt::format("on rank {}, {}", rank, cause);
}

std::vector<std::string> autopsy_lines(const std::vector<step_findings>& autopsy, step_number bad_step) {
  std::vector<std::string> lines;
  for (const step_findings& found : autopsy) {
    if (&found != &autopsy.front()) lines.push_back(cause_in(std::vector{found}));
    if (found.step > 0 && found.step < bad_step && found.fault != step_fault::none)
      lines.push_back(fmt::format("the trouble began in step {}", found.step));
    add_lines(found, lines);
  }
  return lines;
}

std::string cause_in(const std::vector<process_stack>& stacks) {
  constexpr std::size_t most = 2;
  std::vector<std::string> parts;
  for (const stack_group& group : grouped(stacks)) {
    if (!group.first->own || parts.size() == most) continue;
    parts.push_back(fmt::format("{} at {}", who_is_in(group, has_ranks(stacks)), file_and_line(*group.first->own)));
    if (group.first->is_loader_worker) break;
  }
  return joined(parts, ", and ");
}

std::vector<std::string> stack_lines(const std::vector<process_stack>& stacks) {
  std::vector<std::string> lines;
  for (const stack_group& group : grouped(stacks)) {
    const process_stack& stack = *group.first;
    const std::string place =
        stack.frames.empty() ? "no answer" : place_with_text(stack.own.value_or(stack.frames.front()));
    lines.push_back(fmt::format("{}: {}", who_is_in(group, has_ranks(stacks)), place));
  }
  return lines;
}

std::string whole_stacks(const std::vector<process_stack>& stacks) {
  std::string text;
  for (const process_stack& stack : stacks) {
    text += fmt::format("{}, process {}:\n", who_is_in({&stack, {std::to_string(stack.rank)}}, has_ranks(stacks)),
                        stack.pid);
    for (const code_place& frame : stack.frames | std::views::reverse)
      text += fmt::format("  File \"{}\", line {}, in {}\n", frame.file, frame.line, frame.function);
  }
  return text;
}

}  // namespace troupe

#include "runtime/worker/data/fault_list.hpp"

#include <algorithm>

#include "runtime/core/base/text.hpp"

namespace troupe {

void fault_list::add(std::int64_t place, const input_error& fault) {
  ++count_;
  first_.insert(std::ranges::upper_bound(first_, place, {}, &listed::place), {place, fault.what()});
  if (first_.size() > most_listed) first_.pop_back();
}

std::string fault_list::text() const {
  std::vector<std::string> lines;
  for (std::size_t index = 0; index < first_.size(); ++index) {
    const std::string& fault = first_[index].text;
    // Neighbours with the same fix share its line.
    const std::size_t fix = std::min(fault.rfind('\n'), fault.size());
    const bool shared = index + 1 < first_.size() && first_[index + 1].text.ends_with(fault.substr(fix));
    lines.push_back(shared ? fault.substr(0, fix) : fault);
  }
  if (const std::int64_t more = count_ - std::ssize(first_); more > 0)
    lines.push_back("and " + counted(more, "more fault"));
  return joined(lines, "\n");
}

void fault_list::refuse_any() const {
  if (!empty()) throw input_error{text()};
}

}  // namespace troupe

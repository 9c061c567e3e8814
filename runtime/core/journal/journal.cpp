#include "runtime/core/journal/journal.hpp"

#include <fmt/compile.h>
#include <fmt/format.h>

#include <deque>
#include <future>

#include "messages/event_parser.hpp"
#include "messages/json.hpp"
#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/journal/released_events.hpp"

namespace troupe {
namespace {

constexpr std::string_view check_opening = R"(,"check":")";
constexpr std::string_view check_closing = R"("})";
constexpr std::int64_t longest_line = 4 << 20;

/// Nothing is done on the strength of the other events, so losing them in a power cut is harmless.
bool is_decision(const event& fact) {
  return fact.as<events::progress>() == nullptr && fact.as<events::job_status>() == nullptr &&
         fact.as<events::eval_started>() == nullptr;
}

std::string check_of(std::string_view covered) { return fmt::format(FMT_COMPILE("{:08x}"), hash_of(covered) >> 32U); }

std::string line_for(const event& fact, std::int64_t synced) {
  std::string line = to_text(event_to_json(fact));
  line.pop_back();
  line += fmt::format(R"(,"synced":{})", synced);
  return fmt::format("{}{}{}{}\n", line, check_opening, check_of(line), check_closing);
}

struct read_line {
  event_parser::line parsed;
  bool is_event = false;
  std::int64_t bytes = 0;
};

/// Some lines of a journal. A block is used again and again, because new memory is slow to touch.
class journal_block {
public:
  /// Takes the next lines between `from` and `end`, and returns their length. Zero if no line ends there.
  std::int64_t load(const readable_file& file, std::int64_t from, std::int64_t end) {
    for (std::int64_t room = chunk_bytes; room <= longest_line; room *= 2) {
      buffer_.resize(static_cast<std::size_t>(std::min(room, end - from)));
      file.read(from, buffer_);
      length_ = buffer_.rfind('\n') + 1;
      if (length_ > 0 || room >= end - from) return static_cast<std::int64_t>(length_);
    }
    // Too long for a line, so it counts as a damaged one.
    buffer_.front() = '?';
    buffer_.back() = '\n';
    length_ = buffer_.size();
    return std::ssize(buffer_);
  }

  /// Lines that another program wrote may lack `check` and `synced`.
  void parse() {
    lines_.clear();
    for (std::string_view rest{buffer_.data(), length_}; !rest.empty();) {
      const std::string_view text = rest.substr(0, rest.find('\n'));
      rest.remove_prefix(text.size() + 1);
      read_line& line = lines_.emplace_back();
      line.bytes = std::ssize(text) + 1;
      line.is_event = parser_.parse(text, line.parsed);
      // It points into the parser.
      if (const auto check = std::exchange(line.parsed.check, std::nullopt); check && line.is_event)
        line.is_event = *check == check_of(text.substr(0, text.rfind(check_opening)));
    }
  }

  std::vector<read_line>& lines() { return lines_; }

private:
  std::string buffer_;
  std::size_t length_ = 0;
  event_parser parser_;
  std::vector<read_line> lines_;
};

/// Calls `visit`, on this thread and in order, for each line that ends in a line break. Parsing takes most of the
/// time, so in a long journal other threads do it a few blocks ahead.
void for_each_line(const readable_file& file, std::int64_t from, const std::function<void(read_line&)>& visit) {
  const std::int64_t end = file.size();
  const bool is_long = end - from > 8 * chunk_bytes;
  const std::launch where = is_long ? std::launch::async | std::launch::deferred : std::launch::deferred;
  std::vector<journal_block> blocks(is_long ? 4 : 1);
  std::deque<std::future<void>> parsing;
  for (std::size_t visited = 0;; ++visited) {
    while (parsing.size() < blocks.size()) {
      journal_block& next = blocks[(visited + parsing.size()) % blocks.size()];
      const std::int64_t length = from < end ? next.load(file, from, end) : 0;
      if (length == 0) break;
      from += length;
      parsing.push_back(std::async(where, &journal_block::parse, &next));
    }
    if (parsing.empty()) return;
    parsing.front().get();
    parsing.pop_front();
    for (read_line& line : blocks[visited % blocks.size()].lines()) visit(line);
  }
}

}  // namespace

journal_end read_journal(file_system& files, const path& file, const std::function<void(const event&)>& visit,
                         journal_end from) {
  journal_end end = from;
  bool broken = false;
  for_each_line(*files.open_for_reading(file), from.bytes, [&](read_line& line) {
    event& fact = line.parsed.fact;
    broken = broken || !line.is_event || (end.lines > 0 && fact.seq != end.last_seq + 1);
    if (broken) {
      if (line.is_event && line.parsed.synced.value_or(fact.seq - 1) > end.last_seq)
        throw damaged_file{
            fmt::format("{}:{}: this line of the journal is damaged or missing\n"
                        "  fix: restore the file from a backup, or start again in another --dir",
                        file.string(), end.lines + 1)};
      return;
    }
    const auto* started = fact.as<events::run_started>();
    if (started != nullptr && started->format > events::journal_format)
      throw input_error{fmt::format("{}:{}", file.string(), end.lines + 1),
                        fmt::format("this run has format {}, which a later troupe wrote", started->format),
                        "upgrade troupe"};
    end = {.bytes = end.bytes + line.bytes,
           .lines = end.lines + 1,
           .last_seq = fact.seq,
           .format = started != nullptr ? started->format : end.format};
    if (end.format == 1) complete_released(fact.body);
    visit(fact);
  });
  return end;
}

journal_writer::journal_writer(file_system& files, const path& file, journal_end end)
    : file_{files.open_for_writing(file, end.bytes)}, last_seq_{end.last_seq}, synced_seq_{end.last_seq} {
  // A killed coordinator may have left lines that were read back but never synced.
  file_->sync();
  files.sync_directory(file.parent_path());
}

void journal_writer::append(std::vector<event>& facts) {
  if (facts.empty()) return;
  std::string lines;
  for (event& fact : facts) {
    fact.seq = ++last_seq_;
    if (fact.time == 0) fact.time = unix_time();
    lines += line_for(fact, synced_seq_);
  }
  try {
    file_->append(lines);
    if (std::ranges::none_of(facts, is_decision)) return;
    file_->sync();
    synced_seq_ = last_seq_;
  } catch (const storage_error& error) {
    throw storage_error{with_bytes_needed(error, std::ssize(lines))};
  }
}

}  // namespace troupe

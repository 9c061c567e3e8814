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
constexpr std::size_t longest_line = 4 << 20;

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
  std::optional<event_parser::line> parsed;  // None if it is damaged.
  std::int64_t bytes = 0;
};

/// Lines that another program wrote may lack `check` and `synced`.
std::vector<read_line> parse_lines(const std::string& block) {
  event_parser parser;
  std::vector<read_line> lines;
  lines.reserve(block.size() / 128);
  for (std::string_view rest = block; !rest.empty(); rest.remove_prefix(static_cast<std::size_t>(lines.back().bytes))) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    lines.push_back({parser.parse(line), std::ssize(line) + 1});
    std::optional<event_parser::line>& parsed = lines.back().parsed;
    if (parsed && parsed->check && *parsed->check != check_of(line.substr(0, line.rfind(check_opening))))
      parsed.reset();
    if (!parsed) continue;
    parsed->check.reset();  // It points into the parser.
    complete_released(parsed->fact.body);
  }
  return lines;
}

/// Calls `visit`, on this thread and in order, for each line that ends in a line break. Parsing takes most of the
/// time, so in a long journal other threads do it a few blocks ahead.
void for_each_line(const readable_file& file, std::int64_t from, const std::function<void(const read_line&)>& visit) {
  constexpr std::size_t blocks_ahead = 4;
  const std::int64_t bytes = file.size() - from;
  const std::launch where =
      bytes > 8 * chunk_bytes ? std::launch::async | std::launch::deferred : std::launch::deferred;
  std::deque<std::future<std::vector<read_line>>> blocks;
  const auto visit_all_but = [&](std::size_t kept) {
    for (; blocks.size() > kept; blocks.pop_front())
      for (const read_line& line : blocks.front().get()) visit(line);
  };
  std::string unfinished;
  in_chunks(bytes, [&](std::int64_t done, std::string& chunk) {
    file.read(from + done, chunk);
    const std::size_t whole = chunk.rfind('\n') + 1;
    if (whole > 0) {
      unfinished.append(chunk, 0, whole);
      blocks.push_back(std::async(where, parse_lines, std::exchange(unfinished, {})));
    }
    unfinished.append(chunk, whole);
    if (unfinished.size() > longest_line) unfinished = "too long";
    visit_all_but(blocks_ahead);
  });
  visit_all_but(0);
}

}  // namespace

journal_end read_journal(file_system& files, const path& file, const std::function<void(const event&)>& visit,
                         journal_end from) {
  journal_end end = from;
  bool broken = false;
  for_each_line(*files.open_for_reading(file), from.bytes, [&](const read_line& line) {
    const auto& [parsed, bytes] = line;
    broken = broken || !parsed || (end.lines > 0 && parsed->fact.seq != end.last_seq + 1);
    if (broken) {
      if (parsed && parsed->synced.value_or(parsed->fact.seq - 1) > end.last_seq)
        throw damaged_file{
            fmt::format("{}:{}: this line of the journal is damaged or missing\n"
                        "  fix: restore the file from a backup, or start again in another --dir",
                        file.string(), end.lines + 1)};
      return;
    }
    const auto* started = parsed->fact.as<events::run_started>();
    if (started != nullptr && started->format > events::journal_format)
      throw input_error{fmt::format("{}:{}", file.string(), end.lines + 1),
                        fmt::format("this run has format {}, which a later troupe wrote", started->format),
                        "upgrade troupe"};
    end = {.bytes = end.bytes + bytes, .lines = end.lines + 1, .last_seq = parsed->fact.seq};
    visit(parsed->fact);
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

#include "runtime/worker/data/record_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/worker/data/other_formats.hpp"

namespace troupe {
namespace {

constexpr std::ptrdiff_t longest_cell = 1 << 20;
constexpr std::size_t longest_record = 32 << 20;

}  // namespace

record_reader::record_reader(const path& file, char delimiter, bool quotes)
    : file_{file}, delimiter_{delimiter}, quotes_{quotes}, undecoded_{file_.read(encoding_sample_bytes)} {
  refuse_binary_format(file, undecoded_);
  const detected_encoding detected = detect_encoding(undecoded_);
  encoding_ = detected.encoding;
  undecoded_.erase(0, detected.mark_bytes);
}

std::string record_reader::where() const { return fmt::format("{}:{}", file_.name().string(), record_line_); }

void record_reader::refill() {
  text_.erase(0, std::exchange(position_, 0));
  if (text_.size() > longest_record)
    throw input_error{where(), "this row is over 32 MiB", "check the file's line ends"};
  // Doubling keeps a long record from being scanned again and again.
  const std::string chunk = file_.read(std::max<std::size_t>(chunk_bytes, text_.size()));
  undecoded_ += chunk;
  undecoded_.erase(0, append_as_utf8(undecoded_, encoding_, text_));
  exhausted_ = chunk.empty();
  if (!exhausted_) return;
  if (text_.ends_with('\x1a')) text_.pop_back();  // How DOS ends a file.
  // With these, no scan has to look out for the end of the text.
  text_ += "\n\n";
}

bool record_reader::next() {
  while (!exhausted_ || position_ + 1 < text_.size()) {
    record_line_ = line_;
    if (scan_record() == scan::record) {
      if (std::ranges::any_of(cells_, [](std::string_view cell) { return !cell.empty(); })) return true;
    } else if (exhausted_) {
      throw input_error{where(), "a quote opens here and is never closed",
                        R"(close it; write a quote inside a cell as "")"};
    } else {
      refill();
    }
  }
  return false;
}

void record_reader::refuse_long_cell() const {
  throw input_error{where(), fmt::format("the cell in column {} is over 1 MiB", cells_.size() + 1),
                    "shorten it, or look for a quote that is never closed"};
}

void record_reader::add_cell(const char* begin, const char* end) {
  if (end - begin > longest_cell) refuse_long_cell();
  const std::string_view cell{begin, end};
  const auto is_plain = [](char edge) { return edge > ' ' && edge < '\x7f'; };
  cells_.push_back(!cell.empty() && is_plain(cell.front()) && is_plain(cell.back()) ? cell : trimmed(cell));
}

/// Returns what follows the closing quote, or `end` if the cell goes on beyond it.
const char* record_reader::scan_quoted(const char* at, const char* end, std::int64_t& breaks) {
  const char* const begin = ++at;
  for (; at + 1 < end; ++at) {
    if (*at == '\n' || (*at == '\r' && at[1] != '\n')) ++breaks;
    if (*at != '"') continue;
    if (at[1] != '"') {
      add_cell(begin, at);
      return at + 1;
    }
    if (escaped_.empty() || escaped_.back() != cells_.size()) escaped_.push_back(cells_.size());
    ++at;
  }
  if (at - begin > longest_cell) refuse_long_cell();
  return end;
}

record_reader::scan record_reader::scan_record() {
  cells_.clear();
  escaped_.clear();
  std::int64_t breaks = 1;
  const char* at = text_.data() + position_;
  const char* const end = text_.data() + text_.size();
  for (bool more = true; more; more = *at++ == delimiter_) {
    while (at < end && *at == ' ') ++at;
    const bool quoted = quotes_ && at < end && *at == '"';
    if (quoted) at = scan_quoted(at, end, breaks);
    const char* const begin = at;
    while (at < end && *at != delimiter_ && *at != '\n' && *at != '\r') ++at;
    if (at + 1 >= end) {
      if (at - begin > longest_cell) refuse_long_cell();
      return scan::need_more;
    }
    if (!quoted) {
      add_cell(begin, at);
    } else if (!trimmed({begin, at}).empty()) {
      throw input_error{where(), fmt::format("in column {}, text follows the closing quote", cells_.size()),
                        R"(put the whole cell in quotes, and write a quote inside it as "")"};
    }
  }
  if (at[-1] == '\r' && *at == '\n') ++at;
  position_ = static_cast<std::size_t>(at - text_.data());
  line_ += breaks;
  for (const std::size_t index : escaped_) {
    const std::string_view cell = cells_[index];
    char* const start = text_.data() + (cell.data() - text_.data());
    char* to = start;
    for (std::size_t from = 0; from < cell.size(); ++from) {
      const char letter = *to++ = cell[from];
      if (letter == '"') ++from;
    }
    cells_[index] = {start, to};
  }
  return scan::record;
}

}  // namespace troupe

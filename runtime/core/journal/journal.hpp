// events.jsonl. Besides its event, each line holds `synced`, the last `seq` that was durable when the line was written,
// and `check`, a checksum of the rest. Together they tell a torn tail, which is dropped, from damage, which is an
// error.
#pragma once

#include <functional>

#include "messages/events.hpp"
#include "runtime/core/base/file_system.hpp"

namespace troupe {

/// Where the whole lines of a journal end.
struct journal_end {
  std::int64_t bytes = 0;
  std::int64_t lines = 0;
  std::int64_t last_seq = 0;
  int format = events::journal_format;  // In which the last line is written.
};

/// Calls `visit` for each event after `from`, in bounded memory. Throws `damaged_file`, naming the line.
journal_end read_journal(file_system& files, const path& file, const std::function<void(const event&)>& visit,
                         journal_end from = {});

class journal_writer {
public:
  /// Drops whatever follows `end`.
  journal_writer(file_system& files, const path& file, journal_end end);

  /// Numbers and dates the events, and appends them. If any of them is a decision, they are durable on return.
  void append(std::vector<event>& facts);

private:
  std::unique_ptr<writable_file> file_;
  std::int64_t last_seq_;
  std::int64_t synced_seq_;
};

}  // namespace troupe

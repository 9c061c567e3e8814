#include "runtime/worker/data/array_watch.hpp"

#include "runtime/core/base/errors.hpp"

namespace troupe {
namespace {

/// A file is stamped as a write begins, so the content may go on changing under one stamp.
constexpr std::chrono::seconds longest_write{2};

}  // namespace

array_watch::array_watch(const data_source& source, std::string fingerprint)
    : source_{source}, fingerprint_{std::move(fingerprint)} {
  for (const array* numbers : source.mapped_arrays())
    arrays_.push_back({numbers, numbers->stamp_when_mapped(), numbers->stamp_when_mapped(), {}});
}

void array_watch::check(instant now) {
  const auto changed = [](const watched& file) {
    return input_error{file.numbers->file().string(), "it was changed while troupe was reading it",
                       "restore it and run the same command again; save new data under another name"};
  };
  const watched* doubted = nullptr;
  for (watched& file : arrays_) {
    const write_stamp stamp = file.numbers->stamp();
    if (stamp == file.trusted) continue;
    if (stamp.bytes != file.trusted.bytes) throw changed(file);
    if (std::exchange(file.seen, stamp) != stamp) file.seen_at = now;
    doubted = &file;
  }
  if (doubted == nullptr) return;
  // `touch`, or a copy of the same bytes, is no change.
  if (fingerprint_.empty() || source_.fingerprint() != fingerprint_) throw changed(*doubted);
  for (watched& file : arrays_)
    if (now - file.seen_at >= longest_write) file.trusted = file.seen;
}

}  // namespace troupe

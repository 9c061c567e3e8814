#pragma once

#include <atomic>
#include <set>

#include "runtime/coordinator/store/run_imager.hpp"

namespace troupe {

/// One command's writes to a store. It takes the next claim, and from then on no earlier writer removes anything: each
/// looks for a later claim after it has committed, and before it removes.
class store_writer {
public:
  /// Makes the claim. `run` is the identity of the journal here, or empty if there is none yet. `damaged` are the
  /// hashes of pieces that the store is known to have spoilt. Throws `input_error` if the store holds another run.
  store_writer(object_store& store, const std::string& run, const std::string& token,
               const std::set<std::string>& damaged = {});

  /// Empty at first, if the store was.
  const store_commit& stored() const { return stored_; }

  enum class outcome { committed, incomplete, abandoned, overtaken };
  /// It is `incomplete` if a file was cut short while it was read, so that the store keeps an older version. Once
  /// `abandon` is true, no more is sent. `before_commit` may throw, which prevents it.
  outcome send(const run_image& image, bool is_last, const std::atomic<bool>& abandon,
               const std::function<void()>& before_commit = {});

private:
  /// Returns the files that could not be read.
  std::set<std::string> send_pieces(const run_image& image, store_commit& next, const std::atomic<bool>& abandon);
  void remove_unused(const store_commit& before);

  object_store& store_;
  std::int64_t claim_ = 0;
  std::int64_t number_ = 0;
  store_commit stored_;
  std::mutex mutex_;
  std::map<std::string, stored_piece> pieces_;  // Those that the store has, by their hashes.
  std::set<std::string> keys_;                  // Of all that is this writer's to remove.
};

/// Throws `input_error` if the store cannot be written, or lets a create-only write replace an object.
void check_store(object_store& store, const std::string& token);

}  // namespace troupe

// What a store holds. Field names are the stored format: see docs/reference/run-directory.md.
#pragma once

#include "runtime/coordinator/store/object_store.hpp"

namespace troupe {

struct stored_piece {
  std::string batch;  // The commit that it was sent for. So no key is ever written again after it was removed.
  std::string hash;
  std::int64_t bytes = 0;

  std::string key() const { return "pieces/" + batch + "-" + hash; }
  bool operator==(const stored_piece&) const = default;
};

struct stored_file {
  std::string stamp;  // While the file on disk has this one, it need not be read again.
  bool is_private = false;
  std::vector<stored_piece> pieces;

  std::int64_t bytes() const;
};

/// A run directory as a kill might have left it. All the pieces that it names were there before it was.
struct store_commit {
  int format = 1;
  std::int64_t claim = 0;  // Each command that writes takes the next.
  std::int64_t number = 0;
  double time = 0;
  bool is_last = false;  // Of its command.
  std::string run;       // The identity of its journal.
  std::map<std::string, stored_file> files;
  std::map<trial_id, std::vector<step_number>> left_out;  // Checkpoints that the journal lists, and no result needs.

  std::string name() const;
  std::string key() const { return "commits/" + name(); }
  std::string text() const;
  /// Whether its writer is likely to be at work still.
  bool is_live(double now) const;
};

/// None if the store holds no run. Throws `damaged_file` if it has commits and none of them is whole.
std::optional<store_commit> latest_commit(object_store& store);

std::string claim_key(std::int64_t claim);
/// Zero if there is none.
std::int64_t latest_claim(object_store& store);
/// The keys of all pieces and commits that were written under earlier claims. Others' objects are none of them.
std::vector<std::string> keys_before_claim(object_store& store, std::int64_t claim);

std::string piece_hash(std::string_view content);

/// The same for every copy of a run's journal, however long. Empty if there is no such file.
std::string journal_identity(file_system& files, const path& journal);

/// Whether the file on disk begins with the stored one.
bool begins_with(file_system& files, const path& file, const stored_file& stored);

}  // namespace troupe

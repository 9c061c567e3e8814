#include "runtime/coordinator/store/store_writer.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// Of a file that grows, only the last piece is sent again. The others are large, but need no upload in several parts,
/// whose remains a bucket would go on charging for after a kill.
std::int64_t piece_bytes_for(const std::string& name) {
  return matches_any(name, {"*.jsonl", "*.log", "*.csv", "*.txt", "*/logs/*", "*tfevents*"}) ? 1 << 20 : 16 << 20;
}

struct piece_to_send {
  const std::string* name = nullptr;
  const imaged_file* file = nullptr;
  std::int64_t offset = 0;
  stored_piece* piece = nullptr;
};

void check_same_run(const object_store& store, const std::optional<store_commit>& latest, const std::string& run) {
  if (latest && latest->run != run)
    throw input_error{store.url(), "another command has begun a run in this store meanwhile",
                      "run the same command again to take that run up, or choose another store"};
}

}  // namespace

void check_store(object_store& store, const std::string& token) {
  const std::string key = "claims/probe-" + token;
  store.put(key, "first");
  const bool is_replaced = store.create(key, "second") || store.get(key) != "first";
  store.remove(key);
  if (is_replaced)
    throw input_error{store.url(), "this store ignores create-only writes, so two machines could spoil a run in it",
                      "upgrade fsspec and the store's package, or the server; or choose another store"};
}

store_writer::store_writer(object_store& store, const std::string& run, const std::string& token,
                           const std::set<std::string>& damaged)
    : store_{store} {
  const std::optional<store_commit> earlier = latest_commit(store_);
  check_same_run(store_, earlier, run);
  for (int tries_left = 20; claim_ == 0; --tries_left) {
    if (tries_left == 0) throw outlet_error{"other commands keep claiming this store"};
    const std::int64_t wanted = std::max(latest_claim(store_), earlier ? earlier->claim : 0) + 1;
    // The library may have sent it twice, and heard only the second answer.
    if (store_.create(claim_key(wanted), token) || store_.get(claim_key(wanted)) == token) claim_ = wanted;
  }
  // Only what is named now is safe from the earlier writer.
  const std::optional<store_commit> latest = latest_commit(store_);
  check_same_run(store_, latest, run);
  stored_ = latest.value_or(store_commit{});
  const auto is_damaged = [&](const stored_piece& piece) { return damaged.contains(piece.hash); };
  std::erase_if(stored_.files, [&](const auto& file) { return std::ranges::any_of(file.second.pieces, is_damaged); });
  for (const auto& [name, file] : stored_.files)
    for (const stored_piece& piece : file.pieces) pieces_[piece.hash] = piece;
  for (std::string& key : keys_before_claim(store_, claim_)) keys_.insert(std::move(key));
}

store_writer::outcome store_writer::send(const run_image& image, bool is_last, const std::atomic<bool>& abandon,
                                         const std::function<void()>& before_commit) {
  if (store_.get(claim_key(claim_ + 1))) return outcome::overtaken;
  store_commit next{
      .claim = claim_, .number = ++number_, .is_last = is_last, .run = image.run, .left_out = image.left_out};
  const std::set<std::string> unread = send_pieces(image, next, abandon);
  if (abandon) return outcome::abandoned;
  for (const std::string& name : unread) {
    next.files.erase(name);
    if (stored_.files.contains(name)) next.files[name] = stored_.files.at(name);
  }
  if (before_commit) before_commit();
  next.time = unix_time();
  keys_.insert(next.key());
  store_.put(next.key(), next.text());
  const store_commit before = std::exchange(stored_, std::move(next));
  if (store_.get(claim_key(claim_ + 1))) return outcome::overtaken;
  remove_unused(before);
  return unread.empty() ? outcome::committed : outcome::incomplete;
}

std::set<std::string> store_writer::send_pieces(const run_image& image, store_commit& next,
                                                const std::atomic<bool>& abandon) {
  std::vector<piece_to_send> work;
  for (const auto& [name, file] : image.files) {
    stored_file& stored = next.files[name];
    if (!file.source) {
      stored = stored_.files.at(name);
      continue;
    }
    const std::int64_t size = piece_bytes_for(name);
    stored = {file.facts.stamp, file.facts.is_private};
    stored.pieces.resize(static_cast<std::size_t>((file.bytes + size - 1) / size));
    for (std::int64_t offset = 0; stored_piece& piece : stored.pieces) {
      piece.bytes = std::min(size, file.bytes - offset);
      work.push_back({&name, &file, std::exchange(offset, offset + size), &piece});
    }
  }
  // Before they do change.
  std::ranges::stable_partition(work, [](const piece_to_send& each) { return each.file->may_change; });
  std::set<std::string> unread;
  const std::string batch = next.name();
  store_.in_lanes(work.size(), [&](std::size_t at) {
    if (abandon) return;
    const auto& [name, file, offset, piece] = work[at];
    // It is kept, since new memory is slow to touch.
    thread_local std::string content;
    content.resize(static_cast<std::size_t>(piece->bytes));
    std::unique_lock lock{mutex_, std::defer_lock};
    try {
      file->source->read(offset, content);
    } catch (const storage_error&) {
      if (!file->may_change) throw;
      lock.lock();
      unread.insert(*name);
      return;
    }
    *piece = {batch, piece_hash(content), piece->bytes};
    lock.lock();
    if (const auto known = pieces_.find(piece->hash); known != pieces_.end()) {
      *piece = known->second;
      return;
    }
    keys_.insert(piece->key());
    lock.unlock();
    store_.put(piece->key(), content);
    lock.lock();
    pieces_[piece->hash] = *piece;
  });
  return unread;
}

/// The commit before stays whole, for a reader that has just begun on it.
void store_writer::remove_unused(const store_commit& before) {
  std::set<std::string> used;
  for (const store_commit* commit : {&before, &std::as_const(stored_)}) {
    used.insert(commit->key());
    for (const auto& [name, file] : commit->files)
      for (const stored_piece& piece : file.pieces) used.insert(piece.key());
  }
  std::erase_if(pieces_, [&](const auto& piece) { return !used.contains(piece.second.key()); });
  // A commit goes before its pieces.
  for (const char* folder : {"commits/", "pieces/"}) {
    std::vector<std::string> unused;
    std::ranges::copy_if(keys_, std::back_inserter(unused),
                         [&](const std::string& key) { return key.starts_with(folder) && !used.contains(key); });
    store_.in_lanes(unused.size(), [&](std::size_t at) {
      store_.remove(unused[at]);
      const std::scoped_lock lock{mutex_};
      keys_.erase(unused[at]);
    });
  }
}

}  // namespace troupe

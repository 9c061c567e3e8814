#include "runtime/coordinator/store/run_fetcher.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/journal/journal.hpp"
#include "runtime/core/journal/run_state.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

struct piece_to_fetch {
  const std::string* name = nullptr;
  const stored_file* file = nullptr;
  std::size_t number = 0;  // An empty file has one, which is in no store.
};

std::optional<std::string> verified_piece(object_store& store, const piece_to_fetch& wanted) {
  if (wanted.file->pieces.empty()) return "";
  const stored_piece& piece = wanted.file->pieces[wanted.number];
  // It may have been spoilt on the way.
  for (int tries_left = 2; tries_left > 0; --tries_left)
    if (auto content = store.get(piece.key()); content && piece_hash(*content) == piece.hash) return content;
  return std::nullopt;
}

}  // namespace

bool can_do_without(const std::string& name) {
  return name.starts_with("best/") || name.starts_with("outlets/") ||
         (name.starts_with("trials/") &&
          matches_any(split(name, '/').at(2), {"checkpoints", "decodes", "exports", "logs", "summaries"}));
}

std::optional<fetched_run> run_fetcher::fetch(const choice& wanted) {
  std::optional<store_commit> commit = latest_commit(store_);
  for (int tries_left = 5; commit; --tries_left) {
    fetched_run run{std::move(*commit)};
    fetch_files(run, wanted);
    commit = run.damaged_files.empty() ? std::nullopt : latest_commit(store_);
    if (!commit || commit->name() == run.commit.name()) {
      if (have_.contains(layout::journal)) amend_journal(run);
      return run;
    }
    if (tries_left == 0) throw store_moves_on{"the run in it changes faster than it can be fetched"};
  }
  return std::nullopt;
}

void run_fetcher::fetch_files(fetched_run& run, const choice& wanted) {
  const std::map<std::string, stored_file>& stored = run.commit.files;
  std::erase_if(have_, [&](const auto& had) {
    if (!stored.contains(had.first)) files_.remove(folder_ / had.first);
    return !stored.contains(had.first) || stored.at(had.first).pieces != had.second;
  });
  std::vector<piece_to_fetch> work;
  for (const auto& [name, file] : stored)
    if (wanted(name) && !have_.contains(name))
      for (std::size_t number = 0; number < std::max<std::size_t>(1, file.pieces.size()); ++number)
        work.push_back({&name, &file, number});

  const auto window = 2 * static_cast<std::size_t>(store_.lanes());
  std::unique_ptr<writable_file> open;
  for (std::size_t first = 0; first < work.size(); first += window) {
    std::vector<std::optional<std::string>> contents(std::min(window, work.size() - first));
    store_.in_lanes(contents.size(), [&](std::size_t at) { contents[at] = verified_piece(store_, work[first + at]); });
    for (std::size_t at = first; const std::optional<std::string>& content : contents) {
      const auto& [name, file, number] = work[at++];
      const path target = folder_ / *name;
      if (number == 0) {
        make_directories(files_, target.parent_path());
        if (file->is_private) files_.make_private(partial_name(target));
        open = files_.open_for_writing(partial_name(target), 0);
      }
      if (content) {
        open->append(*content);
      } else {
        run.damaged_files.insert(*name);
        run.damaged_pieces.insert(file->pieces[number].hash);
      }
      if (number + 1 < file->pieces.size()) continue;
      if (run.damaged_files.contains(*name)) {
        for (const path& spoilt : {partial_name(target), target}) files_.remove(spoilt);
        continue;
      }
      open->sync();
      publish(files_, partial_name(target), target);
      have_[*name] = file->pieces;
    }
  }
}

/// So that it lists no checkpoint that is not here.
void run_fetcher::amend_journal(const fetched_run& run) {
  if (run.commit.left_out.empty() && run.damaged_files.empty()) return;
  run_state state;
  double time = 0;
  const journal_end end = read_journal(files_, folder_ / layout::journal, [&](const event& fact) {
    state.apply(fact);
    time = std::max(time, fact.time);
  });
  std::vector<event> facts;
  for (const auto& [id, trial] : state.trials)
    for (const auto& [step, record] : trial.checkpoints) {
      const auto is_damaged = [&, trial = id](const checkpoint_file& file) {
        return run.damaged_files.contains(layout::checkpoint_file(trial, file.name));
      };
      if (run.commit.left_out.contains(id) && std::ranges::count(run.commit.left_out.at(id), step) > 0) {
        facts.push_back({events::checkpoint_removed{step}, id, time});
      } else if (std::ranges::any_of(record.files, is_damaged)) {
        facts.push_back({events::checkpoint_damaged{step, "the store's copy of it is damaged"}, id, time});
      }
    }
  journal_writer{files_, folder_ / layout::journal, end}.append(facts);
  have_.erase(layout::journal);
}

}  // namespace troupe

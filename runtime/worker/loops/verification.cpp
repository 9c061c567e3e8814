#include "runtime/worker/loops/verification.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <atomic>
#include <condition_variable>
#include <thread>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/temporary_folder.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/core/storage/checkpoint_writer.hpp"
#include "runtime/core/storage/run_layout.hpp"

namespace troupe {
namespace {

/// All that can be compared of a step or a result: a name for each thing, and its value or hash.
using fingerprints = std::map<std::string, std::string>;

std::vector<std::string> differing(const fingerprints& one, const fingerprints& other) {
  std::set<std::string> names;
  for (const auto& [name, value] : one)
    if (!other.contains(name) || other.at(name) != value) names.insert(name);
  for (const auto& [name, value] : other)
    if (!one.contains(name)) names.insert(name);
  return {names.begin(), names.end()};
}

std::string listed(std::vector<std::string> names) {
  constexpr std::size_t most = 8;
  const std::size_t more = names.size() - std::min(names.size(), most);
  names.resize(names.size() - more);
  return joined(names) + (more > 0 ? fmt::format(" and {} more", more) : "");
}

class hashed_rows final : public writable_file {
public:
  void append(std::string_view bytes) override { sum.add(bytes); }
  void sync() override {}

  checksum sum;
};

/// How long it trains on for the sake of a later epoch, or of a first loss.
constexpr duration patience_for_epoch = std::chrono::seconds{20};

/// What is carried may hold times and addresses.
bool is_compared(const tensor_entry& tensor) {
  return !tensor.name.starts_with("state.troupe.carried.") && !tensor.name.starts_with("state.troupe.pass.");
}

class verifier {
public:
  verifier(const engine_supply& engines, const trial_config& config, const data_facts& data, int replicas,
           step_number steps)
      : engines_{engines},
        setup_{.config = config,
               .run_directory = folder_.get(),
               .data = data,
               .wake = [this] { wake(); },
               .report = [this](const job_report& report) { hear(report); }},
        steps_{steps},
        every_{std::max<step_number>(1, steps / 3)} {
    setup_.config.checkpoint.every_steps = every_;
    seat_here(setup_, replicas);
    std::filesystem::create_directories(folder_.get() / layout::logs(0));
  }

  verification run(const leak_finder& find_leaks) {
    std::optional<local_crew> crew{std::in_place, engines_, setup_, true};
    train_straight(*crew);
    const std::vector<std::string> leaks = find_leaks(crew->leader());
    std::map<job_id, fingerprints> results;
    // With replicas, a result inside the trainer may rightly differ from one apart.
    for (const auto& [job, scorer] : setup_.config.scorers)
      if (const auto in_trainer = crew->size() == 1 ? crew->leader().inline_scorer(job) : nullptr)
        results[job] = score(*in_trainer, job, *saved_.rbegin()).first;
    try {
      if (crew->leader().can_restore()) replay(*crew, places_.front(), "a rollback");
    } catch (const job_error& error) {
      // A run then takes a new process, which is checked next.
      if (error.kind() != failure_kind::needs_restart) throw;
    }
    for (const step_number place : places_) replay(crew.emplace(engines_, setup_, false), place, "a restart");
    crew.reset();
    for (const auto& [job, scorer] : setup_.config.scorers) {
      if (scorer.in_trainer && !setup_.crew.empty()) continue;
      if (!results.contains(job)) results[job] = score(*scorer_for(job, 0), job, *saved_.rbegin()).first;
      score_apart(job, results.at(job));
    }
    return conclude(leaks);
  }

private:
  struct made_step {
    fingerprints found;
    std::int64_t epoch = 0;
    batch_number next_batch = 0;
    bool is_last = false;
  };

  void wake() {
    const std::scoped_lock lock{mutex_};
    ++wakes_;
    changed_.notify_all();
  }

  void hear(const job_report& report) {
    const std::scoped_lock lock{mutex_};
    if (const auto* inexact = std::get_if<job_inexact>(&report)) findings_.push_back(inexact->finding);
    if (const auto* request = std::get_if<result_wanted>(&report)) requests_[std::this_thread::get_id()] = *request;
  }

  template <class Ask>
  auto until_done(Ask ask) {
    while (true) {
      const std::int64_t seen = wakes_;
      auto answer = ask();
      if (!std::holds_alternative<under_way>(answer)) return answer;
      std::unique_lock lock{mutex_};
      changed_.wait(lock, [&] { return wakes_ != seen; });
    }
  }

  /// Answers `step.result` by a job of its own, from the newest checkpoint that there is.
  step_result step_with_results(training_model& model, step_number step) {
    const step_result result = model.step(step);
    std::unique_lock lock{mutex_};
    const auto request = requests_.extract(std::this_thread::get_id());
    lock.unlock();
    if (!request) return result;
    const result_wanted& wanted = request.mapped();
    const std::pair key{wanted.scorer, *std::prev(saved_.upper_bound(wanted.step))};
    const std::scoped_lock scoring{scoring_mutex_};
    if (!results_.contains(key))
      results_[key] =
          score(*scorer_for(key.first, std::max(1, static_cast<int>(setup_.crew.size()))), key.first, key.second)
              .second;
    model.give_result({wanted.attempt, wanted.serial, results_.at(key)});
    return result;
  }

  /// None if the loop has ended.
  std::optional<made_step> make_step(local_crew& crew, step_number step, bool compares) {
    std::optional<made_step> made;
    std::vector<fingerprints> by_rank(static_cast<std::size_t>(crew.size()));
    crew.each([&](training_model& model, int rank) {
      const step_result result = until_done([&] { return step_with_results(model, step); });
      fingerprints& own = by_rank[static_cast<std::size_t>(rank)];
      for (const step_outcome& outcome : model.take_outcomes(true)) {
        if (outcome.weight > 0) has_logged_loss_ = true;
        own["the loss"] = fmt::to_string(outcome.loss);
        own["the learning rate"] = fmt::to_string(outcome.learning_rate);
        // Other logged values may be timings.
        for (const auto& [name, value] : outcome.logged)
          if (name.ends_with("loss")) own["the logged " + name] = fmt::to_string(value);
        if (const auto* done = std::get_if<stepped>(&result); done != nullptr && rank == 0)
          made = {{}, outcome.epoch, done->next_batch, done->last};
      }
    });
    if (!made || !compares) return made;
    crew.capture();
    for (int rank = 0; rank < crew.size(); ++rank) {
      const std::string where = rank == 0 ? "" : fmt::format(" on rank {}", rank);
      for (const auto& [name, value] : by_rank[static_cast<std::size_t>(rank)]) made->found[name + where] = value;
      for (const tensor_entry& tensor : crew.captured(rank).own.index.tensors)
        if (is_compared(tensor))
          made->found[tensor.name + where] = checksum_of(crew.captured(rank).own.contents(tensor));
    }
    return made;
  }

  /// Returns the last step that it has made. It saves those that `saves` names, and that one.
  std::optional<made_step> train(local_crew& crew, step_number count, const std::function<bool(step_number)>& saves) {
    std::optional<made_step> last;
    for (const step_number end = at_ + count; at_ < end && !(last && last->is_last);) {
      std::optional<made_step> made = make_step(crew, at_ + 1, true);
      if (!made) break;
      straight_[++at_] = made->found;
      if (saves(at_) || at_ == end || made->is_last) save(crew, made->next_batch);
      last = std::move(made);
    }
    return last;
  }

  void save(local_crew& crew, batch_number next_batch) {
    crew.save({.step = at_, .next_batch = next_batch});
    saved_.insert(at_);
  }

  void train_straight(local_crew& crew) {
    crew.capture();
    save(crew, 0);
    // One restart is from a regular checkpoint, after which a script may ask for a result, and one is not.
    const std::array places{every_, (2 * every_) + 1};
    std::optional<made_step> last =
        train(crew, steps_, [&](step_number step) { return step % every_ == 0 || step == places[1]; });
    std::ranges::copy_if(places, std::back_inserter(places_), [&](step_number place) { return place < at_; });
    if (places_.empty()) places_.push_back(0);
    const bool has_epochs = crew.leader().has_epochs();
    if (!has_epochs && has_logged_loss_) return;

    // A script may gather experience for a while before it learns.
    const instant deadline = std::chrono::steady_clock::now() + patience_for_epoch;
    while (last && !last->is_last && (!has_logged_loss_ || (has_epochs && last->epoch == 1))) {
      is_short_of_epoch_ = std::chrono::steady_clock::now() > deadline;
      if (is_short_of_epoch_) return;
      last = make_step(crew, ++at_, false);
    }
    if (last && !last->is_last) last = train(crew, 1, [](step_number /*step*/) { return true; });
    if (!last || last->is_last) return;
    places_.push_back(at_);
    train(crew, std::max<step_number>(2, steps_ / 2), [](step_number /*step*/) { return false; });
  }

  void replay(local_crew& crew, step_number from, const std::string& after) {
    crew.restore(from);
    for (step_number step = from + 1; straight_.contains(step); ++step) {
      const std::vector<std::string> names =
          differing(straight_.at(step), make_step(crew, step, true).value_or(made_step{}).found);
      if (names.empty()) continue;
      faults_.push_back(fmt::format("after {} to step {}, step {} differs in {}", after, from, step, listed(names)));
      return;
    }
  }

  std::pair<fingerprints, metric_map> score(scoring_model& model, const job_id& job, step_number step) {
    hashed_rows rows;
    model.begin(open_checkpoint(real_file_system(), folder_.get(), step), job.decodes() ? &rows : nullptr);
    scoring_result result = partly_scored{};
    while (!std::holds_alternative<scored>(result)) result = until_done([&] { return model.advance(); });
    fingerprints found{{"its rows", rows.sum.hex()}};
    for (const auto& [name, value] : std::get<scored>(result).metrics) found[name] = fmt::to_string(value);
    return {found, std::get<scored>(result).metrics};
  }

  /// With the trainer's threads.
  std::unique_ptr<scoring_model> scorer_for(const job_id& job, int engine_number) {
    job_setup own = setup_;
    own.attempt.job = job;
    own.crew.clear();
    own.config.scorers.at(job).place = own.config.train.place;
    return engines_(engine_number).make_scoring_model(own);
  }

  /// After another checkpoint, whose traces must not matter.
  void score_apart(const job_id& job, const fingerprints& at_once) {
    const std::unique_ptr<scoring_model> model = scorer_for(job, 0);
    const step_number last = *saved_.rbegin();
    score(*model, job, places_.front());
    if (const std::vector<std::string> names = differing(at_once, score(*model, job, last).first); !names.empty())
      faults_.push_back(fmt::format("in a process of its own, {} differs at step {} in {}", job, last, listed(names)));
  }

  /// What a script has said itself comes before what only a replay shows.
  std::string causes(const std::vector<std::string>& leaks) {
    if (setup_.config.engine() != engine_kind::script) {
      const std::string cause = leaks.empty()
                                    ? "no global variable explains it; look for objects of your own classes in the "
                                      "module, the clock, files, threads, and generators inside libraries"
                                    : "these have changed in the loop, and are not in the module: " + joined(leaks);
      return cause +
             "\n  fix: put what a step hands to the next into the module: an attribute, a buffer, or "
             "get_extra_state()\n";
    }
    const auto is_named = [](const events::not_exact& finding) { return finding.cause != inexact_cause::replay; };
    const bool any_named = std::ranges::any_of(findings_, is_named);
    std::set<std::string> names;
    std::string text;
    for (const events::not_exact& finding : findings_)
      if (is_named(finding) == any_named && names.insert(finding.name).second)
        text +=
            fmt::format("{}\n  fix: {}\n", finding.text, finding.fix.substr(0, finding.fix.find("; `troupe verify`")));
    return text.empty() ? "no variable of the script explains it\n  fix: keep the clock, other processes and objects "
                          "written in C out of the step and the evalers\n"
                        : text;
  }

  verification conclude(const std::vector<std::string>& leaks) {
    if (!faults_.empty() || !findings_.empty())
      return {false, fmt::format("not exact:\n{}{}", faults_.empty() ? "" : "  " + joined(faults_, "\n  ") + "\n",
                                 causes(leaks))};
    std::string text = fmt::format("exact: {} agree after a rollback and after a restart{} {}{}{}\n",
                                   counted(std::ssize(straight_), "step"),
                                   places_.size() == 1 ? " at step" : " at each of the steps", fmt::join(places_, ", "),
                                   setup_.crew.empty() ? "" : fmt::format(", on {} ranks", setup_.crew.size()),
                                   setup_.config.scorers.empty() ? "" : ", and so do the results");
    if (!leaks.empty())
      text += "note: these have changed in the loop, and are not in the module: " + joined(leaks) + "\n";
    if (is_short_of_epoch_)
      text += fmt::format("note: {} was too far off to try; raise --steps to reach it\n",
                          has_logged_loss_ ? "the second epoch" : "the first step that logs a loss");
    if (const std::int64_t run_as = std::max<std::int64_t>(1, std::ssize(setup_.crew));
        run_as < setup_.config.train.replicas)
      text += fmt::format("note: it was run as {}\n", counted(run_as, "rank"));
    return {true, text};
  }

  const engine_supply& engines_;
  temporary_folder folder_;
  job_setup setup_;
  step_number steps_;
  step_number every_;

  step_number at_ = 0;
  std::map<step_number, fingerprints> straight_;
  std::set<step_number> saved_;
  std::vector<step_number> places_;  // To restart from.
  bool is_short_of_epoch_ = false;
  std::atomic<bool> has_logged_loss_ = false;
  std::vector<std::string> faults_;

  std::mutex scoring_mutex_;
  std::map<std::pair<job_id, step_number>, metric_map> results_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<std::int64_t> wakes_ = 0;
  std::vector<events::not_exact> findings_;
  std::map<std::thread::id, result_wanted> requests_;  // Each replica has a thread.
};

}  // namespace

verification verify(const engine_supply& engines, const trial_config& declared, const data_facts& data, int replicas,
                    step_number steps, const leak_finder& find_leaks) {
  return verifier{engines, declared, data, replicas, steps}.run(find_leaks);
}

}  // namespace troupe

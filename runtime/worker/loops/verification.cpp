#include "runtime/worker/loops/verification.hpp"

#include <fmt/format.h>

#include <condition_variable>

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

class verifier {
public:
  verifier(engine& learning, const trial_config& config, const data_facts& data)
      : engine_{learning},
        setup_{.config = config,
               .run_directory = folder_.get(),
               .data = data,
               .wake = [this] { wake(); },
               .report = [](const job_report& /*any*/) {}} {
    // No checkpoint is regular then, so no step asks for a result.
    setup_.config.checkpoint.every_steps = static_cast<step_number>(step_count.high);
  }

  verification run(step_number steps, const leak_finder& find_leaks) {
    std::unique_ptr<training_model> model = engine_.make_training_model(setup_, true);
    train_straight(*model, std::min(steps, model->last_step().value_or(steps)));
    const std::vector<leak> leaks = find_leaks(*model);
    std::map<job_id, fingerprints> results;
    for (const auto& [job, scorer] : setup_.config.scorers)
      if (const auto in_trainer = model->inline_scorer(job)) results[job] = score(*in_trainer, job, last_);
    try {
      if (model->can_restore()) replay(*model, "a rollback");
    } catch (const job_error& error) {
      // A run then takes a new process, which is checked next.
      if (error.kind() != failure_kind::needs_restart) throw;
    }
    model.reset();
    replay(*engine_.make_training_model(setup_, false), "a restart");
    for (const auto& [job, scorer] : setup_.config.scorers) {
      if (!results.contains(job)) results[job] = score(*scorer_for(job), job, last_);
      score_apart(job, results.at(job));
    }
    return conclude(leaks);
  }

private:
  void wake() {
    const std::scoped_lock lock{mutex_};
    woken_ = true;
    changed_.notify_one();
  }

  template <class Ask>
  auto until_done(Ask ask) {
    while (true) {
      auto answer = ask();
      if (!std::holds_alternative<under_way>(answer)) return answer;
      std::unique_lock lock{mutex_};
      changed_.wait(lock, [this] { return woken_; });
      woken_ = false;
    }
  }

  /// None if the loop has ended.
  std::optional<fingerprints> make_step(training_model& model, step_number step) {
    const step_result result = until_done([&] { return model.step(step); });
    if (!std::holds_alternative<stepped>(result)) return std::nullopt;
    fingerprints made;
    for (const step_outcome& outcome : model.take_outcomes(true)) {
      made["the loss"] = fmt::to_string(outcome.loss);
      made["the learning rate"] = fmt::to_string(outcome.learning_rate);
      for (const auto& [name, value] : outcome.logged) made["the logged " + name] = fmt::to_string(value);
    }
    capture(model);
    state_.position = {.step = step, .next_batch = std::get<stepped>(result).next_batch};
    for (const tensor_entry& tensor : state_.own.index.tensors)
      made[tensor.name] = checksum_of(state_.own.contents(tensor));
    return made;
  }

  void capture(training_model& model) {
    model.capture(state_);
    if (state_.await_copy) std::exchange(state_.await_copy, {})();
  }

  void save() {
    const checkpoint_sink sink = [&](const std::string& part) {
      const std::string name = part.empty() ? layout::checkpoint_name(state_.position.step) : layout::part_name(part);
      return real_file_system().open_for_writing(folder_.get() / name, 0);
    };
    write_step(sink, state_, {write_parts(sink, state_)});
  }

  checkpoint_reader open(step_number step) const { return open_checkpoint(real_file_system(), folder_.get(), step); }

  void train_straight(training_model& model, step_number steps) {
    capture(model);
    save();
    for (step_number step = 1; step <= steps; ++step) {
      const std::optional<fingerprints> made = make_step(model, step);
      if (!made) break;
      straight_[last_ = step] = *made;
      if (step == steps / 2) save();
    }
    save();
    middle_ = last_ > steps / 2 ? steps / 2 : 0;
  }

  void replay(training_model& model, const std::string& after) {
    model.restore(open(middle_));
    for (step_number step = middle_ + 1; step <= last_; ++step) {
      const std::vector<std::string> names =
          differing(straight_.at(step), make_step(model, step).value_or(fingerprints{}));
      if (names.empty()) continue;
      faults_.push_back(fmt::format("after {} to step {}, step {} differs in {}", after, middle_, step, listed(names)));
      return;
    }
  }

  fingerprints score(scoring_model& model, const job_id& job, step_number step) {
    hashed_rows rows;
    model.begin(open(step), job.decodes() ? &rows : nullptr);
    scoring_result result = partly_scored{};
    while (!std::holds_alternative<scored>(result)) result = until_done([&] { return model.advance(); });
    fingerprints found{{"its rows", rows.sum.hex()}};
    for (const auto& [name, value] : std::get<scored>(result).metrics) found[name] = fmt::to_string(value);
    return found;
  }

  /// With the trainer's threads.
  std::unique_ptr<scoring_model> scorer_for(const job_id& job) {
    job_setup own = setup_;
    own.attempt.job = job;
    own.config.scorers.at(job).place = own.config.train.place;
    return engine_.make_scoring_model(own);
  }

  /// After another checkpoint, whose traces must not matter.
  void score_apart(const job_id& job, const fingerprints& at_once) {
    const std::unique_ptr<scoring_model> model = scorer_for(job);
    score(*model, job, middle_);
    if (const std::vector<std::string> names = differing(at_once, score(*model, job, last_)); !names.empty())
      faults_.push_back(fmt::format("in a process of its own, {} differs at step {} in {}", job, last_, listed(names)));
  }

  verification conclude(const std::vector<leak>& leaks) {
    const bool is_script = setup_.config.engine() == engine_kind::script;
    std::vector<std::string> names;
    for (const leak& found : leaks) {
      names.push_back(found.name);
      // It may affect no loss, but it would be lost in a restart.
      if (found.is_module) faults_.push_back(fmt::format("{} has changed, and is in no checkpoint", found.name));
    }
    const std::string changed = fmt::format("these have changed in the loop, and are not in {}: {}\n",
                                            is_script ? "`state`" : "the module", joined(names));
    const char* as_one = setup_.config.train.replicas > 1 ? "note: it was run as one replica\n" : "";
    if (faults_.empty())
      return {true, fmt::format("exact: {} agree after a rollback and after a restart{}\n{}{}", counted(last_, "step"),
                                setup_.config.scorers.empty() ? "" : ", and so do the results",
                                names.empty() ? "" : "note: " + changed, as_one)};
    const std::string unexplained =
        fmt::format("no {} explains it; look for {}the clock, files, threads, and generators inside libraries\n",
                    is_script ? "variable of the script" : "global variable",
                    is_script ? "" : "objects of your own classes in the module, ");
    const char* fix = is_script ? "into `state`, a plain value inside a dict"
                                : "into the module: an attribute, a buffer, or get_extra_state()";
    return {false, fmt::format("not exact:\n  {}\n{}  fix: put what a step hands to the next {}\n",
                               joined(faults_, "\n  "), names.empty() ? unexplained : changed, fix)};
  }

  engine& engine_;
  temporary_folder folder_;
  job_setup setup_;
  snapshot state_;
  std::map<step_number, fingerprints> straight_;
  step_number middle_ = 0;
  step_number last_ = 0;
  std::vector<std::string> faults_;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = false;
};

}  // namespace

verification verify(engine& learning, const trial_config& declared, const data_facts& data, step_number steps,
                    const leak_finder& find_leaks) {
  return verifier{learning, declared, data}.run(steps, find_leaks);
}

}  // namespace troupe

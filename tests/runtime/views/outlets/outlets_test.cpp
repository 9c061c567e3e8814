#include "runtime/coordinator/store/run_imager.hpp"
#include "runtime/views/outlets/notice_board.hpp"
#include "runtime/views/outlets/settled_curves.hpp"
#include "runtime/views/report/curves.hpp"
#include "tests/support/run_fixture.hpp"

namespace troupe::testing {
namespace {

struct told_user {
  notice_board board{"/runs/train", "on a machine"};
  notice_cursor cursor;
  std::vector<notice> notices;
  std::int64_t seq = 0;

  told_user() {
    happen(0, events::run_started{}, std::nullopt);
    happen(0, events::trial_started{{"{}"}});
  }

  /// On a clock that begins long after 1970.
  void happen(double secs, const event_body& fact, std::optional<trial_id> trial = 0) {
    wait_until(secs);
    board.apply({fact, trial, 1e9 + secs, ++seq});
  }

  void wait_until(double secs) {
    while (board.due_at(cursor, false).value_or(2e9) <= 1e9 + secs) {
      notices.push_back(board.next(cursor));
      cursor = {notices.back().through, board.due_at(cursor, false).value(), cursor.sent + 1};
    }
  }
};

TEST_CASE("a bad night is a few notices, in which repeats are counted") {
  told_user user;
  for (int minute = 1; minute < 8 * 60; ++minute)
    user.happen(60.0 * minute, events::job_lost{trainer_job, minute, "it crashed", minute, "restarting it"});
  CHECK(user.notices.size() == 6);
  CHECK(user.notices.at(2).title == "train: 20 incidents");
  CHECK_THAT(user.notices.at(2).body,
             ContainsSubstring("and 19 more times") && ContainsSubstring("nothing has to be done"));
}

TEST_CASE("a result that is not exact and a halt are told at once, with what to do") {
  told_user user;
  user.happen(1, events::job_lost{trainer_job, 1, "it crashed"});
  user.happen(100, events::not_exact{.job = trainer_job, .step = 3, .text = "it differs", .fix = "list it in state"});
  user.happen(110, events::halted{9, "the loss is nan"});
  user.happen(111, events::trial_ended{.outcome = trial_outcome::diverged, .step = 9, .reason = "the loss is nan"});
  user.happen(111, events::run_ended{run_outcome::failed}, std::nullopt);
  user.wait_until(111);
  REQUIRE(user.notices.size() == 3);
  CHECK_THAT(user.notices[1].body, ContainsSubstring("fix: list it in state"));
  CHECK(user.notices[2].title == "train: diverged");
  CHECK_THAT(user.notices[2].body, ContainsSubstring("the loss is nan") && ContainsSubstring("run the same command"));
  CHECK(!user.board.due_at(user.cursor, true));
}

TEST_CASE("a tracker gets each step once, and none that a rollback or an early stop undoes") {
  using point = std::tuple<std::string, step_number, double>;
  for (std::uint64_t seed = 0; seed < 60; ++seed) {
    INFO("seed " << seed);
    random_stream random{seed};
    run_fixture fixture;
    fixture.set({"train.max_steps=60", "train.log_every=1", "checkpoint.every_steps=5", "recovery.max_trials=9",
                 seed % 2 == 0 ? "recovery.max_depth=3" : "early_stop.window=15"});
    const auto first_bad = static_cast<batch_number>(8 + random.below(30));
    fixture.lines.loss = [=](const step_plan& plan, const job_setup& /*setup*/) {
      return plan.first_batch >= first_bad && plan.first_batch < first_bad + 4 ? not_a_number
                                                                               : static_cast<double>(plan.first_batch);
    };
    fixture.results({{5, 3}, {10, 2}, {15, 1}});
    fixture.start();
    // The trainer is then ahead of its evaler when the coordinator is killed.
    if (seed % 3 == 0) fixture.run->hold("evaler.test");
    fixture.run_to<events::checkpoint_saved>(15);
    fixture.finish();

    const trial_config config = stored_trial_config(fixture.disk, run_directory, 0);
    run_state state;
    settled_curves curves;
    trial_curves shown;
    std::vector<point> sent;
    std::size_t sent_early = 0;
    read_journal(fixture.disk, run_fixture::in_run(layout::journal), [&](const event& fact) {
      state.apply(fact);
      if (!fact.trial) return;
      curves.apply(fact);
      shown.apply(fact, 0, std::nullopt);
      const trial_state& trial = state.trials.at(0);
      const step_number through = trial.ended ? 1000 : settled_through(trial, config, nullptr);
      if (trial.ended) sent_early = sent.size();
      for (const frames::tracked_row& row : curves.rows(through, 1000))
        for (const char* name : {"loss", "evaler.test/loss"})
          if (row.values.contains(name)) sent.emplace_back(name, row.step, row.values.at(name));
      curves.sent(through);
    });
    std::vector<point> wanted;
    for (const auto& [job, curve] : shown.by_metric.at("loss")) {
      const json whole = curve.whole();
      for (std::size_t at = 0; at < whole["steps"].size(); ++at)
        wanted.emplace_back(job.trains() ? "loss" : "evaler.test/loss", whole["steps"][at], whole["values"][at]);
    }
    CHECK(std::ranges::is_sorted(sent, {}, [](const point& each) { return std::get<1>(each); }));
    CHECK(sent_early > 0);
    std::ranges::sort(sent);
    std::ranges::sort(wanted);
    CHECK(sent == wanted);
  }
}

}  // namespace
}  // namespace troupe::testing

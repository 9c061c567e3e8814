// What the server sends to the page. page/server.d.ts has the same types, and a test holds the two together.
#pragma once

#include "runtime/views/dashboard/job_lane.hpp"
#include "runtime/views/many_runs/run_digest.hpp"
#include "runtime/views/report/curves.hpp"
#include "runtime/views/report/decode_samples.hpp"
#include "runtime/views/report/status_json.hpp"
#include "runtime/views/report/verdict.hpp"

namespace troupe::page {

struct series {
  std::string name;
  inlined<thin_curve> curve;
};

struct chart {
  std::string metric;
  std::vector<page::series> series;
};

struct charts {
  std::vector<chart> logged;
  std::vector<chart> measured;  // By troupe itself. The speed comes first.
  std::size_t metrics_left_out = 0;
};

struct trial_row {
  trial_id trial = 0;
  condition outcome = condition::running;
  step_number step = 0;
  std::optional<step_number> last_step;
  std::optional<score> best;
  json_text params;
  std::int64_t rollbacks = 0;
  int lost_jobs = 0;
};

struct lane {
  job_id job;
  std::vector<job_lane::drawn_span> spans;
  std::vector<job_lane::mark> marks;
};

struct decodes {
  job_id job;
  step_number step = 0;
  std::vector<step_number> steps;
  metric_map metrics;
  std::string stamp;  // Of the file.
  inlined<decode_table> table;
};

struct shown_trial {
  inlined<trial_row> row;
  inlined<page::charts> charts;
  std::string reason;
  std::string why;
  std::optional<double> loss;
  double steps_per_sec = 0;
  std::vector<step_number> rolled_back_to;
  std::vector<step_number> phases_after;
  std::vector<step_number> changed_after;
  std::optional<step_number> forked_at;
  time_row time;
  std::vector<lane> lanes;
  std::vector<page::decodes> decodes;
};

struct log_excerpt {
  std::string file;
  std::vector<std::string> lines;
  bool is_of_then = false;
};

/// Of the one that is open.
struct incident_details {
  std::optional<log_excerpt> log;  // None if it concerns no job.
  std::string stacks;
};

struct incident {
  std::int64_t id = 0;
  std::string title;
  inlined<incident_row> row;
  std::optional<incident_details> details;
};

struct node {
  std::string name;
  std::vector<std::string> labels;
  int slots = 0;
  std::string state;
};

struct rival {
  trial_id trial = 0;
  inlined<thin_curve> curve;
};

struct objective {
  std::string name;
  std::string metric;
};

struct run {
  std::string name;
  condition outcome = condition::running;
  run_verdict verdict;
  std::string gist;
  std::vector<std::string> notes;
  std::optional<log_excerpt> last_log;  // Of a run that was killed.
  double started = 0;
  double moved = 0;
  std::string moved_text;  // As the verdict spells it, in the server's time zone.
  bool sweep = false;
  int planned_trials = 0;
  std::size_t started_trials = 0;
  std::optional<trial_id> leader;
  std::optional<page::objective> objective;
  time_row time;
  std::int64_t incident_count = 0;
  std::vector<incident> incidents;
  std::vector<trial_row> trials;  // By rank.
  std::vector<node> nodes;
  std::optional<shown_trial> shown;
  std::vector<group_row> groups;
  std::vector<rival> rivals;
};

struct listed_run {
  inlined<digest_row> digest;
  bool is_read = true;  // Otherwise it has only its name so far.
  bool sweep = false;
  setting_texts settings;  // Those in which the runs differ.
};

struct picked {
  std::string pick;
  inlined<listed_run> run;
  inlined<page::charts> charts;
  std::optional<std::string> code;
};

/// It has either a `run` or the `runs` of a folder.
struct state {
  std::string version;
  std::string problem;
  std::optional<std::string> folder;
  std::vector<picked> overlay;
  std::optional<page::run> run;
  std::optional<std::vector<listed_run>> runs;
};

}  // namespace troupe::page

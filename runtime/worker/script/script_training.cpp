#include "runtime/worker/script/script_training.hpp"

#include <fmt/format.h>

#include "runtime/core/base/text.hpp"
#include "runtime/worker/script/script_scoring.hpp"

namespace troupe {
namespace {

constexpr const char* state_key = "state";
constexpr std::size_t most_logged = 64;

/// It becomes a file's name.
bool is_module_name(const std::string& name) {
  const auto plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '-';
  };
  return !name.empty() && name.size() <= 128 && name.front() != '.' && std::ranges::all_of(name, plain);
}

tensor_entry tensor_in(const json& entry) {
  if (!entry.is_array() || entry.size() != 3 || !entry[0].is_string() || !entry[1].is_string())
    refuse_frame(to_text(entry));
  const auto names = names_of(element_type{});
  if (std::ranges::count(names, entry[1].get<std::string>()) == 0)
    throw job_error{
        failure_kind::misuse,
        fmt::format("{} has the type {}, which troupe cannot save\n  fix: keep it in another type, or view it as uint8",
                    quoted_value(entry[0].get<std::string>()), quoted_value(entry[1].get<std::string>()))};
  const auto is_size = [](const json& size) { return size.is_number_integer(); };
  if (!entry[2].is_array() || !std::all_of(entry[2].begin(), entry[2].end(), is_size)) refuse_frame(to_text(entry));
  return {entry[0].get<std::string>(), json_as<element_type>(entry[1]), entry[2].get<shape>()};
}

/// Checks that the tensors lie as a safetensors file wants them, and that the exports name only them.
tensor_index index_in(const json& frame) {
  constexpr std::int64_t most_bytes = std::int64_t{1} << 50;
  const auto captured = frames::read<frames::captured>(frame);
  if (!frame.contains("tensors") || !frame["tensors"].is_array()) refuse_frame("it lists no tensors");
  tensor_index index{
      .metadata = {{state_key, captured.state}, {modules_key, to_text(frame.value("exports", json::object()))}}};
  std::set<std::string> names{"__metadata__"};
  std::int64_t total = 0;
  for (const json& entry : frame["tensors"]) {
    const tensor_entry tensor = tensor_in(entry);
    total += std::min(bytes_of(tensor.type, tensor.sizes).value_or(most_bytes), most_bytes);
    const bool in_order = index.tensors.empty() || size_of(index.tensors.back().type) >= size_of(tensor.type);
    if (total >= most_bytes || !in_order || names.contains(tensor.name))
      refuse_frame("the tensor " + tensor.name + " is out of place");
    names.insert(tensor.name);
    index.tensors.push_back(tensor);
  }
  names.erase("__metadata__");
  for (const auto& [module, keys] : captured.exports)
    if (!is_module_name(module) ||
        std::ranges::any_of(keys, [&](const auto& key) { return !names.contains(key.second); }))
      refuse_frame("the module " + module + " cannot be exported");
  return index;
}

}  // namespace

step_result script_training::step(step_number until) {
  if (!granted_) grant(until);
  try {
    return hear();
  } catch (const script_failure& failure) {
    take_last_words(failure.account());
    throw failure_at_step{failure.kind(), failure.what(), std::max(failure.account().step, step_)};
  } catch (const job_error& error) {
    throw failure_at_step{error.kind(), error.what(), std::max(process_->host().control().step.load(), step_)};
  }
}

void script_training::grant(step_number until) {
  const job_setup& setup = process_->setup();
  const recovery_config& recovery = setup.config.recovery;
  process_->host().control().pause = 0;
  process_->host().control().step = 0;
  granted_ = until;
  has_stepped_ = true;
  process_->send(
      {{"type", "run"},
       {"until", until},
       {"next_batch", as_json(jump_)},
       {"alarm_above", as_json(until >= recovery.begin_steps ? recovery.loss_upper_bound : bounds::infinity)},
       {"careful", step_ < setup.careful_through}});
  jump_.reset();
}

step_result script_training::hear() {
  std::optional<json> frame = process_->poll();
  for (; frame && frames::is<frames::want_result>(*frame); frame = process_->poll())
    ask_for_result(frames::read<frames::want_result>(*frame));
  if (!frame) return under_way{waits_for_result_};
  const auto report = frames::read<frames::steps>(*frame);
  take(report);
  granted_.reset();
  if (report.next_batches.empty() && !report.last) refuse_frame("it made no step");
  if (report.next_batches.empty()) return data_ended{};
  return stepped{step_, report.next_batches.back(), report.last,
                 report.ends_epoch && process_->declared().checkpoint_at_epochs};
}

void script_training::ask_for_result(const frames::want_result& request) {
  const job_setup& setup = process_->setup();
  const auto scorer = setup.config.scorers.find(request.job);
  if (scorer == setup.config.scorers.end() || scorer->second.skips()) {
    const bool absent = scorer == setup.config.scorers.end();
    const std::string text =
        fmt::format("step.result asks for {}, which {}\n  fix: {}", request.job,
                    absent ? "this run does not have" : "may skip checkpoints",
                    absent ? "name one of the script's evalers" : "give it mode = \"every\", and no throttle_secs");
    return process_->send({{"type", "refused"}, {"text", text}});
  }
  if (waits_for_result_ || request.step < 1 || request.step > step_) refuse_frame("it asks for a result out of turn");
  waits_for_result_ = true;
  setup.report(result_wanted{setup.attempt, ++requests_, request.job, request.step});
}

void script_training::give_result(const result_given& result) {
  if (!waits_for_result_ || result.serial != requests_) return;
  waits_for_result_ = false;
  process_->send({{"type", "result"}, {"metrics", as_json(result.metrics)}});
}

void script_training::take(const frames::steps& report) {
  const std::size_t count = report.next_batches.size();
  if (count == 0) return;
  const auto fits = [&](const auto& column) { return column.second.size() == count && column.first.size() <= 512; };
  if (report.first != step_ + 1 || step_ + std::ssize(report.next_batches) > granted_ ||
      report.logged.size() > most_logged + 1 || !std::ranges::all_of(report.logged, fits))
    refuse_frame("it reports steps that were not granted");
  for (std::size_t index = 0; index < count; ++index) {
    step_outcome& outcome = outcomes_.emplace_back(
        step_outcome{++step_, report.next_batches[index], report.epoch, report.learning_rate.value_or(0)});
    for (const auto& [name, values] : report.logged) {
      if (!values[index]) continue;
      if (name == "loss") {
        outcome.loss = *values[index];
        outcome.weight = 1;
      } else {
        outcome.logged[name] = *values[index];
      }
    }
  }
  outcomes_.back().non_finite = abridged(report.non_finite, 300);
}

/// However the script has ended, a loss or a tensor that is not finite makes that a bad step.
void script_training::take_last_words(const frames::failed& account) {
  if (account.kind == "misuse") return;
  if (account.steps) take(*account.steps);
  if (account.step == 0 || (account.non_finite.empty() && std::isfinite(account.loss.value_or(0)))) return;
  outcomes_.push_back({.step = account.step,
                       .next_batch = account.next_batch,
                       .loss = account.loss.value_or(0),
                       .non_finite = abridged(account.non_finite, 300)});
}

void script_training::capture(snapshot& into) {
  process_->send({{"type", "capture"}});
  into.own.index = index_in(process_->await());
  const auto memory = process_->snapshot_memory().map(static_cast<std::size_t>(into.own.index.lay_out()));
  if (!memory) refuse_frame("it lists more bytes than it has copied");
  into.own.data = memory->data;
  into.own.memory = memory->owner;
}

void script_training::load(const checkpoint_reader& from, bool resumed) {
  process_->send({{"type", "restore"}, {"file", from.file().string()}, {"resumed", resumed}});
  frames::read<frames::restored>(process_->await());
  step_ = from.position().step;
  outcomes_.clear();
}

void script_training::follow(const std::function<void(step_number)>& /*on_step*/) {
  ensure(false, "a script has one replica");
}

std::unique_ptr<scoring_model> script_training::inline_scorer(const job_id& job) {
  return std::make_unique<script_scoring>(process_, job);
}

void script_training::begin_finishing(const finish_training& order, const checkpoint_reader& last,
                                      const checkpoint_reader* best) {
  process_->host().control().step = 0;
  process_->host().in_long_call = true;
  process_->send({{"type", "finish"},
                  {"file", last.file().string()},
                  {"best", best != nullptr ? best->file().string() : ""},
                  {"results", as_json(order.best_results)}});
}

std::optional<std::string> script_training::finish() {
  constexpr std::size_t longest_output = 16 << 10;
  try {
    const std::optional<json> frame = process_->poll();
    if (!frame) return std::nullopt;
    return abridged(frames::read<frames::finished>(*frame).output, longest_output);
  } catch (const script_failure& failure) {
    if (failure.kind() != failure_kind::task_error) throw;
    const char* note =
        has_stepped_ ? "" : "\nthis process has run no step, so variables that only the loop sets do not exist in it";
    throw job_error{
        failure_kind::bad_input,
        fmt::format("the code after the loop failed; the exports are in place:\n{}{}", failure.what(), note)};
  }
}

std::vector<frames::leak> script_training::leaks() {
  process_->send({{"type", "leaks"}});
  return frames::read<frames::leaks>(process_->await()).found;
}

}  // namespace troupe

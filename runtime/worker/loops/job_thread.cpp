#include "runtime/worker/loops/job_thread.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/memory_advice.hpp"

namespace troupe {

void job_thread::start(std::function<std::unique_ptr<job_work>(job_vitals&)> make) {
  post([this, make = std::move(make)] {
    work_ = make(vitals_);
    report_(job_ready{attempt_});
    keep_going();
    return true;
  });
}

void job_thread::command(std::function<void(job_work&)> act) {
  post([this, act = std::move(act)] {
    act(*work_);
    keep_going();
    return false;
  });
}

void job_thread::post(std::function<bool()> piece) {
  ++posted_;
  compute_.post([self = shared_from_this(), piece = std::move(piece)] {
    bool worked = false;
    try {
      worked = !self->over_ && piece();
    } catch (const std::exception& error) {
      if (self->isolated_) self->work_.reset();
      self->fail(error, self->step(), self->isolated_);
    }
    // Hearing a command is no progress: one may come again and again while another process stands still.
    if (const bool loaded = self->vitals_.loading.exchange(false); (worked || loaded) && !self->vitals_.awaiting)
      ++self->moves_;
    ++self->done_;
  });
}

void job_thread::keep_going() {
  if (advancing_) return;
  advancing_ = true;
  post([this] {
    advancing_ = false;
    const bool worked = work_->advance();
    if (worked) {
      keep_going();
    } else if (work_->finished()) {
      work_.reset();
      over_ = true;
      report_(job_stopped{attempt_});
    }
    return worked;
  });
}

liveness job_thread::activity(const child_vitals& child, const std::function<bool()>& busy) {
  const std::int64_t done = done_;
  const bool awaiting = vitals_.awaiting;
  const bool child_moved = awaiting && child.step > 0 && child.step != vitals_.step;
  const std::int64_t moves = moves_;
  const bool moved = moves != moves_at_last_look_ || child_moved;
  moves_at_last_look_ = moves;
  if (child_moved) vitals_.step = child.step;
  const bool has_pulse = std::exchange(pulse_at_last_look_, child.pulse) != child.pulse || child.pulse == 0;
  if (moved) return liveness::moving;
  if (done == posted_ && !awaiting) return liveness::idle;
  if ((vitals_.loading || (awaiting && child.loading)) && busy() && !child.spinning) return liveness::moving;
  return has_pulse ? liveness::blocked : liveness::frozen;
}

void job_thread::fail(const std::exception& error, step_number step, bool worker_is_sound) {
  constexpr std::size_t longest_text = 16 << 10;
  const bool was_over = over_.exchange(true);
  if (!was_over)
    report_(job_failed{attempt_, kind_of(error), step, abridged(with_memory_advice(error.what()), longest_text),
                       key_of(error), worker_is_sound});
}

}  // namespace troupe

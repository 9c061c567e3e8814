#include "runtime/worker/loops/job_thread.hpp"

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {

void job_thread::start(std::function<std::unique_ptr<job_work>(job_vitals&)> make) {
  post([this, make = std::move(make)] {
    work_ = make(vitals_);
    report_(job_ready{attempt_});
    keep_going();
  });
}

void job_thread::command(std::function<void(job_work&)> act) {
  post([this, act = std::move(act)] {
    act(*work_);
    keep_going();
  });
}

void job_thread::post(std::function<void()> piece) {
  ++posted_;
  compute_.post([self = shared_from_this(), piece = std::move(piece)] {
    try {
      if (!self->over_) piece();
    } catch (const std::exception& error) {
      self->fail(error, self->step());
    }
    self->vitals_.loading = false;
    ++self->done_;
  });
}

void job_thread::keep_going() {
  if (std::exchange(advancing_, true)) return;
  post([this] {
    advancing_ = false;
    if (work_->advance()) {
      keep_going();
    } else if (work_->finished()) {
      work_.reset();
      over_ = true;
      report_(job_stopped{attempt_});
    }
  });
}

bool job_thread::alive(bool process_busy) {
  const std::int64_t done = done_;
  return std::exchange(done_at_last_look_, done) != done || done == posted_ || (vitals_.loading && process_busy);
}

void job_thread::fail(const std::exception& error, step_number step) {
  constexpr std::size_t longest_text = 16 << 10;
  if (!over_.exchange(true)) report_(job_failed{attempt_, kind_of(error), step, abridged(error.what(), longest_text)});
}

}  // namespace troupe

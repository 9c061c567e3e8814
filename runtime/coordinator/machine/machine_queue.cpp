#include "runtime/coordinator/machine/machine_queue.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>

#include <set>

#include "runtime/core/base/clock.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

std::string reason_to_wait(const queue_ticket& own, const std::vector<queue_ticket>& others) {
  std::set<std::string> holders;
  std::int64_t ahead = 0;
  for (const queue_ticket& other : others) {
    if (other.held.empty()) ++ahead;
    if (!other.held.empty()) holders.insert(other.run);
  }
  std::string text = fmt::format("waiting for {} of {}", own.wanted, counted(std::ssize(own.usable), "slot"));
  if (!holders.empty()) text += ", in use by " + abridged(joined({holders.begin(), holders.end()}), 300);
  return ahead == 0 ? text : fmt::format("{}; {} ahead in the queue", text, ahead);
}

}  // namespace

machine_queue::machine_queue(path run, std::vector<std::string> usable)
    : run_{std::move(run)},
      usable_{std::move(usable)},
      changes_{::inotify_init1(IN_CLOEXEC | IN_NONBLOCK)},
      wakings_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)} {
  // A process that dies closes its ticket.
  if (!wakings_ ||
      ::inotify_add_watch(changes_.get(), folder_.place().c_str(), IN_CLOSE_WRITE | IN_MODIFY | IN_DELETE) < 0)
    throw input_error{folder_.place().string(), "it cannot be watched: " + error_text(changes_ ? errno : EMFILE),
                      "queue fewer runs at once, or raise fs.inotify.max_user_instances"};
  thread_ = std::jthread{[this](const std::stop_token& stop) { serve(stop); }};
}

machine_queue::~machine_queue() {
  thread_.request_stop();
  wake();
}

void machine_queue::wake() { ::eventfd_write(wakings_.get(), 1); }

void machine_queue::ask(trial_id trial, int slots, std::function<void(slots_offered)> answer, failure_sink fail) {
  const std::scoped_lock lock{mutex_};
  fail_ = std::move(fail);
  orders_.emplace_back([this, trial, slots, answer = std::move(answer)] {
    const std::vector<queue_ticket> tickets = folder_.tickets();
    const queue_ticket ticket{.number = tickets.empty() ? 1 : tickets.back().number + 1,
                              .run = run_,
                              .pid = ::getpid(),
                              .trial = trial,
                              .since = unix_time(),
                              .wanted = static_cast<std::size_t>(slots),
                              .usable = usable_};
    folder_.put(ticket);
    numbers_[trial] = ticket.number;
    request_ = {ticket, answer};
  });
  wake();
}

void machine_queue::release(trial_id trial) {
  const std::scoped_lock lock{mutex_};
  orders_.emplace_back([this, trial] {
    if (request_ && request_->ticket.trial == trial) request_.reset();
    if (request_) request_->waiting_for.clear();
    if (const auto entry = numbers_.extract(trial)) folder_.remove(entry.mapped());
  });
  wake();
}

void machine_queue::serve(const std::stop_token& stop) try {
  std::array<pollfd, 2> watched{{{changes_.get(), POLLIN, 0}, {wakings_.get(), POLLIN, 0}}};
  std::array<char, 4096> discarded{};
  while (!stop.stop_requested()) {
    ::poll(watched.data(), watched.size(), -1);
    for (const pollfd& each : watched)
      while (::read(each.fd, discarded.data(), discarded.size()) > 0) continue;
    catch_up();
  }
} catch (const std::exception& error) {
  const std::scoped_lock lock{mutex_};
  if (fail_) fail_(error.what());
}

void machine_queue::catch_up() {
  std::unique_lock lock{mutex_};
  const std::vector<std::function<void()>> orders = std::exchange(orders_, {});
  lock.unlock();
  if (orders.empty() && !request_) return;
  const queue_folder::turn turn{folder_};
  for (const std::function<void()>& order : orders) order();
  if (request_) try_to_take(folder_.tickets());
}

void machine_queue::try_to_take(const std::vector<queue_ticket>& tickets) {
  const slot_pool pool{tickets};
  queue_ticket& ticket = request_.value().ticket;
  ticket.held = pool.grant(ticket.number);
  if (ticket.held.empty()) {
    const std::string reason = reason_to_wait(ticket, pool.in_the_way_of(ticket));
    if (std::exchange(request_->waiting_for, reason) != reason) request_->answer({.waiting_for = reason});
    return;
  }
  ticket.since = unix_time();
  folder_.put(ticket);
  slots_offered offer{.names = ticket.held};
  for (const std::string& name : ticket.held)
    offer.slots.push_back(static_cast<int>(std::ranges::find(usable_, name) - usable_.begin()));
  std::exchange(request_, std::nullopt)->answer(std::move(offer));
}

}  // namespace troupe

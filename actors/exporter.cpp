#include "actors/exporter.hpp"

#include "actors/behaviour.hpp"
#include "runtime/core/base/errors.hpp"
#include "runtime/core/storage/exports.hpp"

namespace troupe {
namespace {

class exporter {
public:
  exporter(file_system& files, path run, executor& disk) : files_{files}, run_{std::move(run)}, disk_{disk} {}

  void on(const export_checkpoint& order, const export_listener_actor& sender) { post(write_export, order, sender); }
  void on(const export_winner& order, const export_listener_actor& sender) {
    post(
        +[](file_system& files, const path& run, const export_winner& winner) {
          write_winner(files, run, winner);
          return std::string{};
        },
        order, sender);
  }

private:
  template <class Order>
  void post(std::string (*write)(file_system&, const path&, const Order&), const Order& order,
            const export_listener_actor& sender) {
    disk_.post([write, &files = files_, run = run_, order, sender] {
      try {
        caf::anon_send(sender, export_done{write(files, run, order)});
      } catch (const std::exception& error) {
        if (kind_of(error) == failure_kind::internal) return fail_fast("exporter");
        caf::anon_send(sender, export_failed{kind_of(error), error.what()});
      }
    });
  }

  file_system& files_;
  path run_;
  executor& disk_;
};

}  // namespace

exporter_actor spawn_exporter(caf::actor_system& system, file_system& files, const path& run_directory,
                              executor& disk) {
  auto state = std::make_shared<exporter>(files, run_directory, disk);
  return spawn_with_state<exporter_actor>(system, "exporter", [state](auto* /*self*/) { return state; });
}

}  // namespace troupe

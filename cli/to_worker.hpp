#pragma once

#include <sys/mman.h>

#include <csignal>

#include "runtime/core/base/descriptor.hpp"
#include "runtime/platform/process/console.hpp"
#include "runtime/platform/process/installation.hpp"

namespace troupe {

/// The worker takes this process's place. It inherits `text`, which may hold secrets, as an open file.
[[noreturn]] inline void become_worker(engine_kind engine, const char* command, const std::string& text,
                                       const char* argument = nullptr) {
  const descriptor file{::memfd_create(command, 0)};
  const path worker = worker_program(engine);
  finish_printing();
  std::signal(SIGPIPE, SIG_DFL);
  if (file && ::write(file.get(), text.data(), text.size()) == std::ssize(text))
    ::execl(worker.c_str(), worker.c_str(), command, ("/proc/self/fd/" + std::to_string(file.get())).c_str(), argument,
            nullptr);
  throw std::runtime_error{"cannot start " + worker.string() + ": " + error_text()};
}

}  // namespace troupe

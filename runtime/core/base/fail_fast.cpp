#include "runtime/core/base/fail_fast.hpp"

#include <fmt/format.h>

#include <cstdio>
#include <cstdlib>

namespace troupe {

fault_hooks& process_fault_hooks() {
  static fault_hooks hooks;
  return hooks;
}

void plant_fault_for_tests() {
  if (const char* wanted = std::getenv("TROUPE_THROW_IN"))
    process_fault_hooks().before_message = [name = std::string{wanted}](std::string_view actor) {
      if (actor == name) throw std::runtime_error{"TROUPE_THROW_IN asked for this"};
    };
}

void fail_fast(std::string_view where) {
  std::string cause = "an unknown error";
  bool out_of_memory = false;
  try {
    if (const std::exception_ptr current = std::current_exception()) std::rethrow_exception(current);
  } catch (const std::bad_alloc&) {
    out_of_memory = true;
  } catch (const std::exception& error) {
    cause = error.what();
  } catch (...) {
    cause = "an exception that is no std::exception";
  }
  const std::string text = out_of_memory ? fmt::format("troupe's {} ran out of memory", where)
                                         : fmt::format("a bug in troupe's {}: {}", where, cause);
  if (const auto& on_fault = process_fault_hooks().on_fault) return on_fault(text);
  fmt::print(stderr, "error: {}\n", text);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace troupe

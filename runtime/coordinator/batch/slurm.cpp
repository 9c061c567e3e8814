#include "runtime/coordinator/batch/slurm.hpp"

#include <boost/regex.hpp>

#include "runtime/core/base/errors.hpp"
#include "runtime/core/base/text.hpp"
#include "runtime/platform/process/command.hpp"

namespace troupe::slurm {
namespace {

void order(const std::vector<std::string>& words) {
  if (const command_result done = run_command_line(words); !done.success)
    throw std::runtime_error{joined(words, " ") + ": " + done.output};
}

}  // namespace

std::optional<std::vector<job>> jobs_named(const std::string& name) {
  // With --all, hidden partitions count too. The states are named, since SQUEUE_STATES may choose others.
  const command_result done = run_command_line(
      {"squeue", "--noheader", "--all", "--name=" + name, "--states=PD,R,S,CF,CG,RQ,RH,RF,ST", "--format=%i|%T|%r"});
  std::vector<job> jobs;
  // The run has been brought to a machine without Slurm.
  if (!done.has_started) return jobs;
  if (!done.success) return std::nullopt;
  for (const std::string& line : split(done.output, '\n'))
    if (const std::vector<std::string> fields = split(line, '|'); fields.size() >= 3) {
      const bool waits = !matches_any(fields[1], {"RUNNING", "COMPLETING"});
      const std::string reason = fields[2] == "None" ? lowercase(fields[1]) : fields[2];
      jobs.push_back({fields[0], waits, fields[1] == "COMPLETING", waits ? reason : ""});
    }
  return jobs;
}

std::string submit(const std::vector<std::string>& options, const std::string& script) {
  std::vector<std::string> words{"sbatch", "--parsable"};
  words.insert(words.end(), options.begin(), options.end());
  const command_result done = run_command_line(words, script);
  // A site's plugins print lines of their own.
  static const boost::regex id{R"(^(\d+)(;\S+)?$)"};
  if (boost::smatch found; done.success && boost::regex_search(done.output, found, id)) return found[1];
  throw input_error{"sbatch", done.output, "mend the options, and submit from a machine that has Slurm's commands"};
}

void requeue(const std::string& id) { order({"scontrol", "requeue", id}); }

void cancel(const std::string& id) { order({"scancel", id}); }

void signal(const std::string& id, const std::string& name) { order({"scancel", "--batch", "--signal=" + name, id}); }

}  // namespace troupe::slurm

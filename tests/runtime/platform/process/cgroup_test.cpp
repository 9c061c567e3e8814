#include "runtime/platform/process/cgroup.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/platform/process/memory_advice.hpp"
#include "tests/support/scratch_folder.hpp"

namespace troupe::testing {
namespace {

struct cgroup_trees : scratch_folder {
  cgroup with(const std::string& membership, const std::map<std::string, std::string>& files) const {
    const path listed = write("membership", membership);
    for (const auto& [name, content] : files) {
      std::filesystem::create_directories((listed.parent_path() / name).parent_path());
      write(name, content + "\n");
    }
    return cgroup{listed.parent_path(), listed};
  }
};

TEST_CASE_METHOD(cgroup_trees, "in cgroup v2, the tightest limit of a group and those above it holds") {
  const cgroup group = with("0::/slurm/job:7/step\n", {{"cpu.max", "800000 100000"},
                                                       {"slurm/job:7/cpu.max", "250000 100000"},
                                                       {"slurm/job:7/step/cpu.max", "max 100000"},
                                                       {"slurm/other/cpu.max", "100000 100000"},
                                                       {"slurm/memory.max", "4096"},
                                                       {"slurm/job:7/step/memory.max", "max"},
                                                       {"slurm/memory.events", "oom_kill 9"},
                                                       {"slurm/job:7/step/memory.events", "oom 5\noom_kill 2"}});
  CHECK(group.cores() == 3);
  CHECK(group.memory_bytes() == 4096);
  CHECK(group.memory_kills() == 2);
}

TEST_CASE_METHOD(cgroup_trees,
                 "in cgroup v1, each controller has its tree, and a container sees its group at the top") {
  const std::string group = GENERATE("docker/abc/", "");
  const cgroup found =
      with("5:cpuset:/other\n4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc\n0::/\n",
           {{"cpu/" + group + "cpu.cfs_quota_us", "50000"},
            {"cpu/" + group + "cpu.cfs_period_us", "25000"},
            {"cpu/other/cpu.cfs_quota_us", "1000"},
            {"cpu/other/cpu.cfs_period_us", "1000"},
            {"memory/" + group + "memory.limit_in_bytes", "8192"},
            {"memory/" + group + "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1"}});
  CHECK(found.cores() == 2);
  CHECK(found.memory_bytes() == 8192);
  CHECK(found.memory_kills() == 1);
}

TEST_CASE_METHOD(cgroup_trees, "cgroup v1's ways to write no limit are no limit") {
  const cgroup group = with("2:memory:/\n1:cpu:/\n", {{"cpu/cpu.cfs_quota_us", "-1"},
                                                      {"cpu/cpu.cfs_period_us", "100000"},
                                                      {"memory/memory.limit_in_bytes", "9223372036854771712"}});
  CHECK(!group.cores());
  CHECK(!group.memory_bytes());
}

TEST_CASE("a lack of memory gets a fix, once, and no other failure does") {
  for (const std::string failure :
       {"std::bad_alloc", "DefaultCPUAllocator: can't allocate memory: you tried",
        "numpy._core._exceptions._ArrayMemoryError: Unable to allocate", "CUDA out of memory."}) {
    const std::string advised = with_memory_advice(failure);
    CHECK_THAT(advised, Catch::Matchers::StartsWith(failure) &&
                            Catch::Matchers::ContainsSubstring("ran out of memory") &&
                            Catch::Matchers::ContainsSubstring("\n  fix: "));
    CHECK(with_memory_advice(advised) == advised);
  }
  CHECK(with_memory_advice("KeyError: 'memory'") == "KeyError: 'memory'");
}

}  // namespace
}  // namespace troupe::testing

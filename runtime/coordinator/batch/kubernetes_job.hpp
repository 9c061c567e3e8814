#pragma once

#include "messages/json.hpp"

namespace troupe {

struct pod_wishes {
  std::string image;
  int gpus = 0;
  int save_secs = 0;
  std::vector<std::string> secrets;
  std::string service_account;
  std::map<std::string, std::string> requests;
};

/// A Job of one pod at a time, which runs `troupe` with these arguments. A pod that ends with one of `final_statuses`
/// is not replaced, and one of `blameless_statuses` does not count against the Job.
json kubernetes_job(const std::string& store, const pod_wishes& pod, const std::vector<std::string>& arguments,
                    const std::vector<int>& final_statuses, const std::vector<int>& blameless_statuses);

}  // namespace troupe

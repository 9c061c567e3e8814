#include "runtime/coordinator/batch/kubernetes_job.hpp"

#include <boost/regex.hpp>

#include "runtime/core/base/checksum.hpp"
#include "runtime/core/base/text.hpp"

namespace troupe {
namespace {

/// One for each store, so that Kubernetes refuses a second Job for the same run.
std::string job_name_for(const std::string& store) {
  const std::string last = lowercase(store.substr(store.rfind('/') + 1, 40));
  return boost::regex_replace("troupe-" + last + "-", boost::regex{"[^a-z0-9]+"}, "-") +
         checksum_of(store).substr(0, 8);
}

json container_for(const pod_wishes& pod, const std::vector<std::string>& arguments) {
  json container{{"name", "troupe"}, {"image", pod.image}, {"command", {"troupe"}}, {"workingDir", "/troupe"}};
  // Kubernetes would fill in $(NAME), and turn $$ into $.
  for (const std::string& word : arguments)
    container["args"].push_back(
        boost::regex_replace(word, boost::regex{R"(\$)"}, "$$", boost::regex_constants::format_literal));
  for (const std::string& secret : pod.secrets) container["envFrom"].push_back({{"secretRef", {{"name", secret}}}});
  if (!pod.requests.empty()) container["resources"]["requests"] = pod.requests;
  if (pod.gpus > 0) container["resources"]["limits"]["nvidia.com/gpu"] = pod.gpus;
  container["volumeMounts"] = {{{"name", "work"}, {"mountPath", "/troupe"}},
                               {{"name", "shm"}, {"mountPath", "/dev/shm"}}};
  return container;
}

}  // namespace

json kubernetes_job(const std::string& store, const pod_wishes& pod, const std::vector<std::string>& arguments,
                    const std::vector<int>& final_statuses, const std::vector<int>& blameless_statuses) {
  json spec{
      {"restartPolicy", "Never"},
      {"terminationGracePeriodSeconds", pod.save_secs},
      {"containers", json::array({container_for(pod, arguments)})},
      {"volumes",
       {{{"name", "work"}, {"emptyDir", json::object()}}, {{"name", "shm"}, {"emptyDir", {{"medium", "Memory"}}}}}}};
  if (!pod.service_account.empty()) spec["serviceAccountName"] = pod.service_account;
  const auto on_exit = [](const char* action, const std::vector<int>& statuses) {
    return json{{"action", action}, {"onExitCodes", {{"operator", "In"}, {"values", statuses}}}};
  };
  const json on_eviction{{"action", "Ignore"}, {"onPodConditions", json::array({{{"type", "DisruptionTarget"}}})}};
  const json labels{{"app.kubernetes.io/managed-by", "troupe"}};
  return {{"apiVersion", "batch/v1"},
          {"kind", "Job"},
          {"metadata", {{"name", job_name_for(store)}, {"labels", labels}}},
          {"spec",
           {{"backoffLimit", 6},
            {"podFailurePolicy",
             {{"rules", {on_eviction, on_exit("FailJob", final_statuses), on_exit("Ignore", blameless_statuses)}}}},
            {"template", {{"metadata", {{"labels", labels}}}, {"spec", spec}}}}}};
}

}  // namespace troupe

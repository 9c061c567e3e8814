#include "runtime/core/config/credential_shapes.hpp"

#include <boost/regex.hpp>

#include <algorithm>

#include "runtime/core/base/text.hpp"

namespace troupe {

bool names_credential(const std::string& name) {
  static const boost::regex secret{
      R"((^|[^a-z])(passw(or)?d|passphrase|secret|credentials?|auth(orization)?|webhook([^a-z]url)?|dsn|)"
      R"((api|access|auth|secret|private|account|wandb)[^a-z]?key|(api|access|auth)?token)$)",
      boost::regex::icase};
  static const boost::regex of_a_tokenizer{R"((pad|eos|bos|eot|unk|sep|cls|class|mask|start|end|stop|per)[^a-z]token$)",
                                           boost::regex::icase};
  return boost::regex_search(name, secret) && !boost::regex_search(name, of_a_tokenizer);
}

std::string replace_credentials(const std::string& text, const std::function<std::string(const std::string&)>& with) {
  // In each line, the match begins at \K.
  static const boost::regex shapes{
      R"(\b(hf_|sk-|gh[opsu]_|github_pat_|glpat-|xox[abp]-|wandb_v1_)(?=[\w-]{0,60}[A-Z\d])[\w-]{20,}|\bAKIA[A-Z\d]{16}\b)"
      R"(|://\K[^\s/:@]{0,200}:[^\s/@]{1,2000}(?=@))"
      R"(|[?&](?i:[\w-]{0,40}(token|key|sig|signature|secret|password|credential))=\K[^\s&"'(]+)"
      R"(|(hooks\.slack\.com/|discord(app)?\.com/api/webhooks/|api\.telegram\.org/bot)\K[^\s"'(]+)"
      R"(|\bBearer \K[\w.~+/=-]{8,})"
      R"(|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\K[^-]+)"};
  return boost::regex_replace(text, shapes, [&](const boost::smatch& found) { return with(found.str()); });
}

bool holds_credential(const std::string& text) {
  return replace_credentials(text, [](const std::string& /*found*/) { return std::string{}; }) != text;
}

bool sets_credential(const std::string& text) {
  static const boost::regex setting{
      R"((?<![\w.-])([\w.-]{1,80})["']?[ \t]*[=:][ \t]*(?:\[\s*)?["']?(?!\$\{)([^\s"',\]]{6,200}))"};
  const auto is_credential = [](const boost::smatch& found) {
    return names_credential(found[1]) ||
           (matches_any(found[1], {"urls", "notify.urls"}) && !found.str(2).starts_with("http"));
  };
  return holds_credential(text) ||
         std::any_of(boost::sregex_iterator{text.begin(), text.end(), setting}, {}, is_credential);
}

bool is_credential_file(const path& file) {
  const auto is_key_folder = [](const path& part) {
    return matches_any(part, {".ssh", ".aws", ".azure", ".gnupg", ".kaggle", ".kube", ".docker", "gcloud", "secrets"});
  };
  // Code that handles credentials is often named after them.
  if (file.extension() == ".py") return matches_any(file.stem(), {"secrets", "credentials"});
  return matches_any(lowercase(file.filename().string()),
                     {".env", ".env.*", "*.env", ".envrc", ".netrc", ".pgpass", ".pypirc", ".git-credentials", "*.pem",
                      "*.key", "*.p12", "id_rsa*", "id_ed25519*", "secrets.*", "kaggle.json", "service?account*.json",
                      "stored_tokens"}) ||
         names_credential(file.filename()) || names_credential(file.stem()) || std::ranges::any_of(file, is_key_folder);
}

}  // namespace troupe

#include "runtime/core/config/secrets.hpp"

#include <catch2/catch_all.hpp>

#include "runtime/core/config/credential_shapes.hpp"
#include "tests/support/memory_file_system.hpp"

namespace troupe::testing {
namespace {

json tree_of(const std::string& toml) { return config_document::parse(toml, "config.toml").tree(); }

TEST_CASE("what is secret in a config is hidden, and comes back from the run's file") {
  const auto [given, shown] = GENERATE(table<std::string, std::string>({
      {R"(task.env.HF_HOME = "/data")", R"x(task.env.HF_HOME = "(hidden 1)")x"},
      {R"(task.env.HF_TOKEN = "${MY_TOKEN}")", R"(task.env.HF_TOKEN = "${MY_TOKEN}")"},
      {R"(task.args = ["--api-key", "abc", "--lr", "0.1"])",
       R"x(task.args = ["--api-key", "(hidden 1)", "--lr", "0.1"])x"},
      {R"(task.args = ["--hub_token=abc", "db.password=x"])",
       R"x(task.args = ["--hub_token=(hidden 1)", "db.password=(hidden 2)"])x"},
      {R"(task.args = ["--pad-token", "x", "--max_tokens=9", "--use-auth-token", "--key", "loss"])",
       R"(task.args = ["--pad-token", "x", "--max_tokens=9", "--use-auth-token", "--key", "loss"])"},
      {R"(task.args = ["hf_Abcdefghijklmnopqrstuvwx", "hf_model_with_a_long_plain_name"])",
       R"x(task.args = ["(hidden 1)", "hf_model_with_a_long_plain_name"])x"},
      {R"(task.args = ["https://me:pw@example.invalid/a?sig=abc&part=2"])",
       R"x(task.args = ["https://(hidden 1)@example.invalid/a?sig=(hidden 2)&part=2"])x"},
      {R"(task.params = { lr = 0.1, wandb = { api_key = "abc" } })",
       R"x(task.params = { lr = 0.1, wandb = { api_key = "(hidden 1)" } })x"},
      {R"(hook = [{ command = ["curl", "-H", "Authorization:abc", "https://example.invalid/topic"] }])",
       R"x(hook = [{ command = ["curl", "-H", "Authorization:(hidden 1)", "https://example.invalid/(hidden 2)"] }])x"},
      {R"(sweep.space = { "task.env.MODE" = ["a"], "task.env.TOKEN" = ["b"] })",
       R"x(sweep.space = { "task.env.MODE" = ["a"], "task.env.TOKEN" = ["(hidden 1)"] })x"},
  }));
  INFO(given);
  secret_store secrets;
  secrets.learn(tree_of(given));
  const json hidden = secrets.hidden(tree_of(given));
  CHECK(to_toml(hidden) == to_toml(tree_of(shown)));
  CHECK(secrets.hidden(hidden) == hidden);
  CHECK(first_hidden_key(hidden).has_value() == (given != shown));

  memory_file_system disk;
  secrets.save(disk, "/");
  CHECK(secret_store::of(disk, "/").revealed(hidden) == tree_of(given));
}

TEST_CASE("a traceback loses its credentials, and keeps the folders that task.env names") {
  secret_store secrets;
  secrets.learn(tree_of(R"(task.env = { HF_HOME = "/data/cache", MY_PASSWORD = "swordfish" })"));
  CHECK(secrets.masked("swordfish is refused in /data/cache, and so is Bearer abcdefgh1") ==
        "(hidden) is refused in /data/cache, and so is Bearer (hidden)");
}

TEST_CASE("a file of credentials is told by its path") {
  for (const char* file : {".env", ".env.local", "conf/prod.env", "hf_token.txt", "token", "../.aws/config",
                           "server.pem", "credentials.json"})
    CHECK(is_credential_file(file));
  for (const char* file : {"tokenizer.json", "special_tokens_map.json", "environment.yml", "settings.yaml", "keys.py",
                           "auth.py", "token.py"})
    CHECK(!is_credential_file(file));
}

}  // namespace
}  // namespace troupe::testing

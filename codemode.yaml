# Settings for the client and the executor. docs/configuration.md lists them all.
# Arguments, the environment and .env take precedence, in that order.

log_level: INFO

client:
  # With no executor_url, scripts run in an embedded executor.
  max_text_length: 16000

executor:
  code_timeout: 30
  max_timeout: 600
  max_memory_bytes: 1073741824

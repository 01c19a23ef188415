# LiteLLM with one worker and no database, so it checks its master key and keeps no budget.
model_list:
  - model_name: loadtest
    litellm_params:
      model: openai/loadtest
      api_base: http://@TARGET@/v1
      api_key: dummy

router_settings:
  num_retries: 0
  allowed_fails: 1
  cooldown_time: 30

general_settings:
  master_key: "@KEY@"
  cancel_on_disconnect: true

litellm_settings:
  telemetry: false

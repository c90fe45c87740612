# Every setting. Those under `gateway` and in the first agent are the defaults.
gateway:
  listen: 127.0.0.1:18080
  session_ttl: 30d
  keep_alive: 15s
  # background_agent: weather-agent
  limits:
    body: 32MiB
    agent_event: 64MiB
    answer: 32MiB
    store: 2GiB

agents:
  - name: weather-agent
    url: http://127.0.0.1:9001
    working_text: auto
    on_disconnect: cancel
    timeout: 10m

  # A stateless agent that streams its tokens as status messages, and must not be interrupted.
  - name: billing-agent
    url: https://agents.example.com/billing/a2a
    headers:
      Authorization: "Bearer ${BILLING_TOKEN}"
    history: replay
    working_text: answer
    on_disconnect: finish
    timeout: 30m

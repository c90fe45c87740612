# The settings under `gateway` and in the first agent are the defaults, but for one.
# production.yaml shows keys, replicas and credentials.
gateway:
  listen: 127.0.0.1:18080
  session_ttl: 30d
  keep_alive: 15s
  drain_timeout: 25s
  cors_origins: []
  push_allow: []
  console: true
  transcripts: exact
  failure_status: 424 # the default is each failure's own 5xx
  # public_url: https://agents.example.com
  # background_agent: weather-agent
  limits:
    body: 32MiB
    messages: 10000
    header_time: 75s
    body_time: 2m
    write_time: 1m
    connections: 20000
    open_turns: 10000
    agent_event: 64MiB
    answer: 32MiB
    store: 2GiB
    max_hops: 8
    message_body: 1MiB
    mailbox: 100000
    deliveries: 5

agents:
  - name: weather-agent
    url: http://127.0.0.1:9001
    working_text: auto
    stream: true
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

# Each stage does its part and calls the next, at /agents/<name>/a2a with its own key.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once
  keys:
    - {name: webui, key: "${WEBUI_KEY}"}
    - {name: research, key: "${RESEARCH_KEY}", acts_as: research}
    - {name: draft, key: "${DRAFT_KEY}", acts_as: draft}

agents:
  - {name: research, url: "http://127.0.0.1:9001", subagents: [draft]}
  - {name: draft, url: "http://127.0.0.1:9002", subagents: [edit]}
  - {name: edit, url: "http://127.0.0.1:9003"}

# Users see only the first stage.
channels:
  - {name: chat, type: chat, agents: [research]}

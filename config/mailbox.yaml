# An agent that fetches its work, so it needs no port. docs/messaging.md has its code.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once
  keys:
    - {name: webui, key: "${WEBUI_KEY}"}
    - {name: shouter, key: "${SHOUTER_KEY}", acts_as: shouter}

agents:
  - name: shouter
    mailbox: queue
    capabilities: [shouting]
    accept_from: [webui]

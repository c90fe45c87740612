# Peers that may all ask each other. The gateway refuses a call that would go in a circle.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once
  limits: {max_hops: 2}
  keys:
    - {name: webui, key: "${WEBUI_KEY}"}
    - {name: billing, key: "${BILLING_KEY}", acts_as: billing}
    - {name: shipping, key: "${SHIPPING_KEY}", acts_as: shipping}
    - {name: returns, key: "${RETURNS_KEY}", acts_as: returns}

agents:
  - {name: billing, url: "http://127.0.0.1:9001", subagents: ["*"]}
  - {name: shipping, url: "http://127.0.0.1:9002", subagents: ["*"]}
  - {name: returns, url: "http://127.0.0.1:9003", subagents: ["*"]}

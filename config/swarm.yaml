# One question goes to several agents at once. All of them run in the gateway.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once

providers:
  anthropic: {type: anthropic, api_key: "${ANTHROPIC_API_KEY}"}
models:
  sonnet: {provider: anthropic, model_name: claude-sonnet-4-6}

agents:
  - name: review
    model: sonnet
    instructions: Give the user's code to all three reviewers in one step, then merge their findings.
    subagents: [security, speed, style]
  - {name: security, model: sonnet, description: Finds security faults., instructions: Review code for security.}
  - {name: speed, model: sonnet, description: Finds slow code., instructions: Review code for speed.}
  - {name: style, model: sonnet, description: Finds unclear code., instructions: Review code for clarity.}

channels:
  - {name: chat, type: chat, agents: [review]}

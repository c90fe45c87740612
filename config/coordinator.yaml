# A coordinator that runs in the gateway, and two specialists that run elsewhere.
# It needs ANTHROPIC_API_KEY. docs/hosted.md has the other providers, and tools from MCP servers.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once

providers:
  anthropic: {type: anthropic}

models:
  sonnet: {provider: anthropic, model_name: claude-sonnet-4-6}

agents:
  - name: assistant-agent
    description: Answers questions about the weather and the time.
    model: sonnet
    instructions: Delegate weather and time questions, and join the answers.
    subagents: [weather-agent, time-agent]

  - name: weather-agent
    url: http://127.0.0.1:9001

  - name: time-agent
    url: http://127.0.0.1:9002

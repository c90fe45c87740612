# A Vystak project, as `vystak apply` reads it. Inside Vystak's network it works as it is;
# elsewhere, give each offered agent an address: --agent assistant-agent=http://127.0.0.1:PORT
providers:
  docker: {type: docker}
  anthropic: {type: anthropic}

platforms:
  local: {type: docker, provider: docker, namespace: default}

models:
  sonnet: {provider: anthropic, model_name: claude-sonnet-4-6}

agents:
  - name: weather-agent
    framework: langchain-python
    instructions: Answer questions about the weather.
    default_model: sonnet
    platform: local

  - name: assistant-agent
    framework: langchain-python
    instructions: Delegate weather questions.
    default_model: sonnet
    platform: local
    subagents: [weather-agent]

channels:
  - name: chat
    type: chat
    platform: local
    config: {port: 18080}
    agents: [assistant-agent]

# One agent, served as the model vystak/weather-agent.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once

agents:
  - name: weather-agent
    url: http://127.0.0.1:9001

# One agent, served as the model vystak/weather-agent.
agents:
  - name: weather-agent
    url: http://127.0.0.1:9001

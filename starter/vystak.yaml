# A coordinator and two specialists. `vystak-gateway up` runs them, and applies your edits at once.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once

models:
  main: MODEL

agents:
  - name: assistant-agent
    model: main
    instructions: |
      You are a helpful assistant. Ask weather-agent about the weather, and time-agent about the
      time. If the user wants both, ask both at once. Then answer in a sentence or two.
    subagents: [weather-agent, time-agent]

  - name: weather-agent
    description: Reports the weather in a city.
    model: main
    instructions: Answer with the get_weather tool, and say that its figures are samples.
    skills:
      - {name: weather, tools: [get_weather]}

  - name: time-agent
    description: Tells the time in a city.
    model: main
    instructions: Answer with the get_time tool.
    skills:
      - {name: time, tools: [get_time]}

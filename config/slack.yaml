# Two agents in Slack. Set SLACK_BOT_TOKEN and SLACK_APP_TOKEN; docs/slack.md says where to get them.
agents:
  - {name: assistant-agent, url: "http://127.0.0.1:9001"}
  - {name: weather-agent, url: "http://127.0.0.1:9002"}

channels:
  - name: slack
    type: slack
    agents: [assistant-agent, weather-agent]
    default_agent: assistant-agent
    route_authority: inviter
    group_policy: open
    dm_policy: allowlist
    allow_from: [U0123456789]
    channel_overrides:
      C0123456789: {agent: weather-agent, system_prompt: Give temperatures in Celsius.}
    welcome_message: "Mention me to ask {agent_mentions}."

# Agents on NATS. docs/nats.md has the wire form.
gateway:
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once
  nats: {token: "${NATS_TOKEN}"}          # for every connection with no login of its own

platforms:
  bus: {namespace: prod, transport: {type: nats, config: {subject_prefix: myapp}}}

agents:
  - name: echo                            # on vystak.default.agents.echo.tasks
    url: nats://127.0.0.1:4222

  - name: weather-agent                   # on myapp.prod.agents.weather-agent.tasks,
    platform: bus                         # at the server in VYSTAK_NATS_URL

  - name: billing
    url: [tls://nats-1.example.com:4222, tls://nats-2.example.com:4222]   # one cluster
    subject: billing.turns
    nats: {user: gateway, password: "${BILLING_NATS_PASSWORD}"}

# A gateway on a network: sign-on, API keys, replicas, and credentials for its agents.
gateway:
  listen: 0.0.0.0:18080
  public_url: https://agents.example.com
  failure_status: 424 # a status that clients do not retry, so a failed turn runs once
  cors_origins: [https://chat.example.com]
  # tls: {cert: fullchain.pem, key: key.pem}
  oidc:
    - name: staff
      issuer: https://login.example.com
      audience: vystak-gateway
      client_id: gateway-console
      groups: {support: [assistant-agent], ops: ["*"]}
      admin_groups: [ops]
      rate: 60/min
  keys:
    - name: webui
      key: ${WEBUI_KEY}
      agents: [assistant-agent]
      rate: 600/min
      user_rate: 30/min
      concurrency: 50
    - name: ops
      key: ${OPS_KEY} # or its digest: sha256:<64 hexadecimal digits>
      admin: true

agents:
  - name: assistant-agent
    url:
      - http://assistant-1.example.com:8000
      - http://assistant-2.example.com:8000

  - name: billing-agent
    url: https://billing.example.com
    # user_token: exchange
    # ca_file: company-ca.pem
    oauth:
      token_url: https://login.example.com/oauth/token
      client_id: gateway
      client_secret: ${BILLING_SECRET}
      scope: billing

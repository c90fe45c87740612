# Served as JSON at /openapi.json. Tests compare it with what the gateway serves.
openapi: 3.1.0
info:
  title: vystak-gateway
  description: >-
    A gateway between OpenAI clients and A2A agents. Objects of OpenAI's and A2A's own are described
    only as far as the gateway gives them a meaning. The console's routes are not part of the API.
  license: {name: MIT, identifier: MIT}
security: [{key: []}, {}]

paths:
  /v1/chat/completions:
    post:
      summary: Run a turn
      parameters: &turn_headers
        - {name: X-Session-Id, in: header, schema: &text {type: string}, description: Names the session}
        - {name: X-Chat-Id, in: header, schema: *text, description: "A chat UI's id for the chat"}
        - {name: X-User-Id, in: header, schema: *text, description: The end user}
        - &once {name: Idempotency-Key, in: header, schema: *text}
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Turn"
              required: [messages]
              properties:
                messages: {type: array, minItems: 1, items: {type: object, required: [role]}}
                stream_options: {type: object, properties: {include_usage: &flag {type: boolean}}}
      responses:
        "200":
          description: The answer, or with `stream` its chunks and then `[DONE]`
          headers: &session_headers
            X-Session-Id: {schema: *text}
            X-Session-Source: {schema: {enum: [new, named, response, chat, transcript, fork]}}
          content: &completion
            application/json: {schema: {$ref: "#/components/schemas/Completion"}}
            text/event-stream: {schema: *text}
        default: &error {$ref: "#/components/responses/Error"}
  /v1/completions:
    post:
      summary: Run a turn for one prompt
      parameters: *turn_headers
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Turn", required: [prompt], properties: {prompt: *text}}
      responses:
        "200": {description: The answer, headers: *session_headers, content: *completion}
        default: *error
  /v1/responses:
    post:
      summary: Run a turn, as a response
      parameters: *turn_headers
      requestBody:
        required: true
        content:
          application/json:
            schema:
              $ref: "#/components/schemas/Turn"
              properties:
                input: {type: [string, array]}
                instructions: *text
                previous_response_id: *text
                conversation: {type: [string, object]}
                store: *flag
                background: *flag
      responses:
        "200":
          description: The response, or with `stream` its events
          headers: *session_headers
          content:
            application/json: &object {schema: {$ref: "#/components/schemas/Object"}}
            text/event-stream: {schema: *text}
        default: *error
  /v1/responses/{id}:
    parameters: [&id {name: id, in: path, required: true, schema: *text}]
    get:
      summary: A stored response
      parameters:
        - {name: stream, in: query, schema: *flag}
        - {name: starting_after, in: query, schema: {type: integer, minimum: 0}}
      responses:
        "200":
          description: The response, or with `stream` a background response's events
          content: {application/json: *object, text/event-stream: {schema: *text}}
        default: *error
    delete:
      summary: Delete a response
      responses: &one
        "200": {description: The object, content: {application/json: *object}}
        default: *error
  /v1/responses/{id}/cancel:
    parameters: [*id]
    post: {summary: Cancel a background response, responses: *one}
  /v1/responses/{id}/input_items:
    parameters: [*id]
    get:
      summary: A response's input
      parameters: &paging
        - &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 100}}
        - {name: after, in: query, schema: *text}
        - {name: order, in: query, schema: {enum: [asc, desc]}}
      responses: &list
        "200":
          description: The list
          content: {application/json: {schema: {$ref: "#/components/schemas/List"}}}
        default: *error
  /v1/conversations:
    post:
      summary: Start a conversation
      requestBody: &items
        content:
          application/json:
            schema: {type: object, properties: {items: {type: array}, metadata: &map {type: object}}}
      responses: *one
  /v1/conversations/{id}:
    parameters: [*id]
    get: {summary: A conversation, responses: *one}
    post: {summary: Set its metadata, requestBody: *items, responses: *one}
    delete: {summary: Delete it, responses: *one}
  /v1/conversations/{id}/items:
    parameters: [*id]
    get: {summary: A conversation's items, parameters: *paging, responses: *list}
    post: {summary: Add items, requestBody: *items, responses: *list}
  /v1/conversations/{id}/items/{item}:
    parameters: [*id, {name: item, in: path, required: true, schema: *text}]
    get: {summary: One item, responses: *one}
    delete: {summary: Delete an item, responses: *one}
  /v1/files:
    post:
      summary: Upload a file
      requestBody:
        required: true
        content:
          multipart/form-data:
            schema: {type: object, required: [file], properties: {file: {}, purpose: *text}}
      responses: *one
    get:
      summary: The caller's files
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 10000}}
        - {name: after, in: query, schema: *text}
        - {name: order, in: query, schema: {enum: [asc, desc]}}
        - {name: purpose, in: query, schema: *text}
      responses: *list
  /v1/files/{id}:
    parameters: [*id]
    get: {summary: A file's description, responses: *one}
    delete: {summary: Delete a file, responses: *one}
  /v1/files/{id}/content:
    parameters: [*id]
    get:
      summary: A file's bytes
      responses: &bytes
        "200": {description: The file, content: {"*/*": {}}}
        default: *error
  /files/{id}/{name}:
    parameters: [*id, &name {name: name, in: path, required: true, schema: *text}]
    get: {summary: A file that an agent has returned, security: [], responses: *bytes}
  /v1/models:
    get: {summary: The agents as models, responses: *list}
  /v1/models/{id}:
    parameters: [*id]
    get: {summary: One model, responses: *one}
  /v1/sessions/{id}:
    parameters: [*id]
    delete:
      summary: Forget a session and the text stored for it
      parameters:
        - {name: key, in: query, schema: *text, description: "For an admin: its key or issuer"}
        - {name: user, in: query, schema: *text, description: "With an issuer: the person's `sub`"}
      responses: *one
  /v1/usage:
    get:
      summary: Turns and tokens by day
      parameters:
        - {name: since, in: query, schema: *text, description: "A date, a time or Unix seconds"}
        - {name: group_by, in: query, schema: *text, example: "agent,key,user"}
      responses:
        "200":
          description: The caller's own, or all for an admin
          content:
            application/json:
              schema:
                type: object
                required: [data]
                properties:
                  data:
                    type: array
                    items:
                      type: object
                      required: [day, turns, failures, input_tokens, output_tokens,
                        estimated_tokens, estimated]
        default: *error

  /agents/{name}/a2a:
    parameters: [*name]
    post:
      summary: Call an agent by A2A 1.0, 0.3 or 0.1, in JSON-RPC
      parameters: &a2a_headers [*once, {name: A2A-Version, in: header, schema: *text}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [method]
              properties:
                jsonrpc: {const: "2.0"}
                id: {type: [string, number]}
                params: *map
                method:
                  enum: [SendMessage, SendStreamingMessage, GetTask, CancelTask, SubscribeToTask,
                    ListTasks, CreateTaskPushNotificationConfig, GetTaskPushNotificationConfig,
                    ListTaskPushNotificationConfigs, DeleteTaskPushNotificationConfig,
                    GetExtendedAgentCard, message/send, message/stream, tasks/get, tasks/cancel,
                    tasks/resubscribe, tasks/pushNotificationConfig/set,
                    tasks/pushNotificationConfig/get, tasks/pushNotificationConfig/list,
                    tasks/pushNotificationConfig/delete, agent/getAuthenticatedExtendedCard,
                    tasks/send, tasks/sendSubscribe]
      responses:
        "200":
          description: A JSON-RPC result or error, or a stream of them
          content:
            application/json: {schema: {type: object, required: [jsonrpc, id]}}
            text/event-stream: {schema: *text}
        default: *error
  /agents/{name}/a2a/{path}:
    parameters: [*name, {name: path, in: path, required: true, schema: *text, example: "message:send"}]
    get: &rest
      summary: Call an agent by the REST binding of A2A 1.0
      parameters: *a2a_headers
      responses:
        default:
          description: A result or an error as A2A describes it, or a stream of results
          content: {application/json: {schema: *map}, text/event-stream: {schema: *text}}
    post: *rest
    delete: *rest
  /agents/{name}/.well-known/agent-card.json: &card
    parameters: [*name]
    get:
      summary: An agent's card
      responses:
        "200":
          description: "For A2A 1.0 and 0.3, or with `A2A-Version: 1.0` for that alone"
          content: {application/json: {schema: {type: object, required: [name, supportedInterfaces]}}}
        "304": {description: It has the `ETag` of the request's `If-None-Match`}
        default: *error
  /agents/{name}/.well-known/agent.json: *card
  /v1/routes:
    get:
      summary: The caller's peers
      responses:
        "200":
          description: By name
          content:
            application/json:
              schema:
                type: object
                additionalProperties: {type: object, required: [canonical, address, card_url]}
        default: *error

  /v1/messages:
    parameters:
      - &agent {name: agent, in: query, schema: *text, description: "With no keys, who the caller is"}
    post:
      summary: Send a message
      parameters: [*once]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [to, body]
              properties:
                to: {type: string, description: "`agent:<name>`, `cap.<capability>` or `broadcast`"}
                body: &body {not: {type: "null"}}
                thread_id: *text
                correlation_id: *text
                reply_to: *text
                idempotency_key: *text
                ttl_seconds: {type: number, minimum: 0.1, maximum: 604800, default: 86400}
                parent_id: &uuid {type: string, format: uuid}
                fanout: *flag
      responses:
        "202": &envelope
          description: The envelope
          content: {application/json: {schema: {$ref: "#/components/schemas/Envelope"}}}
        default: *error
    get:
      summary: Lease messages from the caller's mailbox
      parameters:
        - {name: wait, in: query, schema: {type: number, minimum: 0, maximum: 60, default: 0}}
        - *limit
        - name: lease_seconds
          in: query
          schema: &lease {type: number, minimum: 0.1, maximum: 43200, default: 30}
        - {name: correlation_id, in: query, schema: *text}
        - {name: consumer, in: query, schema: *text}
      responses: &envelopes
        "200":
          description: The envelopes
          content:
            application/json:
              schema:
                type: object
                required: [data]
                properties: {data: {type: array, items: {$ref: "#/components/schemas/Envelope"}}}
        default: *error
  /v1/messages/dead:
    get: {summary: "Dead messages, for an admin", parameters: [*limit], responses: *envelopes}
  /v1/messages/{id}:
    parameters: [*id, *agent]
    get: {summary: A message's state and audit trail, responses: {"200": *envelope, default: *error}}
  /v1/messages/{id}/{action}:
    parameters:
      - *id
      - *agent
      - {name: action, in: path, required: true, schema: {enum: [ack, nack, extend, reply, requeue]}}
    post:
      summary: Settle, extend or requeue a message
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                delivery_count: &count {type: integer, minimum: 0}
                delay_seconds: {type: number, minimum: 0, maximum: 43200, description: For `nack`}
                lease_seconds: *lease
                body: *body
      responses: {"200": *envelope, default: *error}

  /mcp:
    post:
      summary: Call the agents as MCP tools, by Streamable HTTP
      parameters:
        - {name: MCP-Protocol-Version, in: header, schema: *text}
        - {name: Mcp-Session-Id, in: header, schema: *text, description: From the reply to `initialize`}
        - {name: X-User-Id, in: header, schema: *text, description: The end user}
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [jsonrpc]}}}
      responses:
        "200":
          description: A JSON-RPC result or error, or a stream that ends with one
          content:
            application/json: {schema: {type: object, required: [jsonrpc, id]}}
            text/event-stream: {schema: *text}
        "202": {description: A notification or a reply has been accepted}
        default: *error
  /.well-known/oauth-protected-resource: &protected_resource
    get:
      summary: Where people sign in, by RFC 9728
      responses:
        "200":
          description: The metadata, if the gateway has an issuer
          content:
            application/json: {schema: {type: object, required: [resource, authorization_servers]}}
        default: *error
  /.well-known/oauth-protected-resource/mcp: *protected_resource

  /health:
    get:
      summary: Whether the gateway runs
      responses: &status
        "200":
          description: It does
          content: {application/json: {schema: {type: object, required: [status]}}}
        default: *error
  /ready:
    get: {summary: Whether it takes turns, responses: *status}
  /metrics:
    get:
      summary: Metrics for Prometheus
      responses:
        "200": {description: The metrics, content: {application/openmetrics-text: {schema: *text}}}
        default: *error
  /openapi.json:
    get:
      summary: This description
      responses:
        "200": {description: In OpenAPI 3.1, content: {application/json: {schema: *map}}}

components:
  securitySchemes:
    key: {type: http, scheme: bearer, description: "An API key or an issuer's JWT, if any are configured"}
  responses:
    Error:
      description: In OpenAI's shape
      content:
        application/json:
          schema:
            type: object
            required: [error]
            properties:
              error:
                type: object
                required: [message, type, param, code]
                properties:
                  message: *text
                  type: {enum: [invalid_request_error, server_error]}
                  param: &optional {type: [string, "null"]}
                  code: {$ref: "#/components/schemas/Code"}
  schemas:
    # The gateway fills in its `enum`.
    Code: {type: string}
    Turn:
      type: object
      required: [model]
      properties:
        model: {type: string, examples: [vystak/assistant-agent, vystak/cap.weather]}
        stream: *flag
        user: *text
        tools: {type: array, description: Used by an agent with `client_tools`}
        metadata: {type: object, properties: {sessionId: *text}}
    Object: {type: object, required: [id], properties: {id: *text, object: *text}}
    List:
      type: object
      required: [object, data]
      properties: {data: {type: array, items: {$ref: "#/components/schemas/Object"}}}
    Completion:
      $ref: "#/components/schemas/Object"
      required: [choices, usage]
      properties:
        choices:
          type: array
          items:
            type: object
            properties:
              text: *text
              message:
                type: object
                properties: {content: *optional, reasoning_content: *text, tool_calls: {type: array}}
        needs:
          type: array
          items:
            type: object
            required: [type]
            properties:
              type: {enum: [reply, approval, sign_in]}
              id: *text
              tool: *text
              arguments: *map
              url: *optional
        usage: {type: object, required: [prompt_tokens, completion_tokens, total_tokens]}
    Envelope:
      type: object
      additionalProperties: false
      required: [id, kind, from, to, correlation_id, state, expires_at]
      properties:
        id: *uuid
        kind: {enum: [request, announcement, reply, failure]}
        from: *text
        to: *text
        body: *body
        thread_id: *optional
        session_id: *text
        correlation_id: *text
        reply_to: *text
        parent_id: *optional
        copy_of: *optional
        hop_count: *count
        trace: {type: array, items: *text}
        state: {enum: [queued, leased, done, expired, dead]}
        delivery_count: *count
        created_at: &time {type: integer, description: In Unix milliseconds}
        expires_at: *time
        lease_expires_at: *time
        copies: {type: array, items: {type: object, required: [id, to, error]}}
        audit: {type: array, items: {type: object, required: [at, event, by]}}

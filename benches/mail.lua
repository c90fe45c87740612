-- With `send`, sends messages of about 200 bytes. With `take`, leases them ten at a time and
-- acknowledges each.
local message = '{"to":"agent:box","body":{"text":"' .. string.rep("word ", 36) .. '"}}'
local leased, sends = {}, false

function init(arguments)
  sends = arguments[1] == "send"
end

function request()
  if sends then
    return wrk.format("POST", "/v1/messages", nil, message)
  elseif #leased > 0 then
    return wrk.format("POST", "/v1/messages/" .. table.remove(leased) .. "/ack", nil, "")
  end
  return wrk.format("GET", "/v1/messages?agent=box&limit=10&lease_seconds=600")
end

function response(_, _, body)
  if body:sub(1, 7) == '{"data"' then
    for id in body:gmatch('{"id":"(.-)"') do
      table.insert(leased, id)
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  print(summary.duration, failed, latency:percentile(50), latency:percentile(99))
end

-- For wrk: posts the body given as its argument, with a new number in place of NUMBER each time.
local before, after, count

function init(args)
  before, after = args[1]:match("^(.*)NUMBER(.*)$")
  count = tonumber(args[2])
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  count = count + 1
  return wrk.format("POST", nil, nil, before .. string.format("%.0f", count) .. after)
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format("%d %d %d %d %d\n", summary.requests, summary.duration,
    e.connect + e.read + e.write + e.status + e.timeout,
    latency:percentile(50), latency:percentile(99)))
end

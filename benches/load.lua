-- For wrk: posts the body given as its argument, with a new number in place of NUMBER each time.
-- A second argument is how many requests to make, so that the run's end cuts none of them off.
local before, after
local count = 0

function init(args)
  before, after = args[1]:match("^(.*)NUMBER(.*)$")
  local left = tonumber(args[2])
  if left then
    function delay()
      left = left - 1
      return left < 0 and 1e6 or 0
    end
  end
end

function request()
  count = count + 1
  return wrk.format("POST", nil, nil, before .. count .. after)
end

function done(summary, latency)
  local e = summary.errors
  io.write(string.format("%d %d %d %d %d\n", summary.requests, summary.duration,
    e.connect + e.read + e.write + e.status + e.timeout,
    latency:percentile(50), latency:percentile(99)))
end

-- Posts a 400-byte update to each run in turn, with that run's token.
local requests, turn = {}, 0

function init(args)
  local body = '{"text":"' .. string.rep("x", 389) .. '"}'
  local count, stride = tonumber(args[1]), tonumber(args[2])
  for index = 1, count do
    local number = index * stride
    requests[index] = wrk.format("POST", "/mai/runs/r" .. number .. "/delivery_update", {
      ["Authorization"] = "Bearer token-" .. number,
      ["Content-Type"] = "application/json",
      ["User-Agent"] = "wrk",
    }, body)
  end
end

function request()
  turn = (turn + 7919) % #requests -- a prime, so that even a short round is spread over all runs
  return requests[turn + 1]
end

function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(99),
    errors.status + errors.connect + errors.read + errors.write + errors.timeout)
end

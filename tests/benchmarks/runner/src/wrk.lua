-- Sends the bytes of the file named after `--`, and ends with a line of JSON for the runner.

function init(args)
  local bytes = assert(io.open(args[1], "rb")):read("*a")
  -- wrk calls `format` once, whereas it would call a `request` function for every request.
  wrk.format = function() return bytes end
end

function done(summary)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "micros": %d, "bad_statuses": %d, "socket_errors": %d}',
    summary.requests,
    summary.duration,
    errors.status,
    errors.connect + errors.read + errors.write + errors.timeout
  ))
end

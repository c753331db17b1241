-- Posts the file that its argument names, and prints the totals as JSON. It has no `response`, which would slow wrk down.

function init(arguments)
  wrk.method = "POST"
  wrk.body = assert(io.open(arguments[1], "rb")):read("*a")
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"calls": %d, "micros": %d, "bytes": %d, "errors": %d, "p50": %d, "p99": %d, "longest": %d}',
    summary.requests, summary.duration, summary.bytes,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50), latency:percentile(99), latency.max
  ))
end

-- Offers each frame size and IMIX at the full rate, and reports what comes through the tunnel.
local bench = dofile(debug.getinfo(1, "S").source:match("^@(.-)[^/]*$") .. "common.lua")

bench.report("frame,offered_mpps,offered_gbps,delivered_mpps,delivered_gbps,loss_percent")
bench.run(function(size, mean_size)
    local sent, received = bench.trial(bench.max_percent)
    bench.report("%s,%s,%s,%.3f", size, bench.rates(sent, mean_size),
                 bench.rates(received, mean_size),
                 100 * math.max(sent - received, 0) / math.max(sent, 1))
end)

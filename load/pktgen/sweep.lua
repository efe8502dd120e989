-- Offers each frame size and IMIX at the full rate, and reports what comes through the tunnel.
local bench = dofile(debug.getinfo(1, "S").source:match("^@(.-)[^/]*$") .. "common.lua")

bench.report("frame,offered_mpps,offered_gbps,delivered_mpps,delivered_gbps,loss_percent")
bench.run(function(size, mean_size)
    local trial = bench.trial(bench.max_percent)
    bench.report("%s,%s,%s,%.3f", size, bench.rates(trial.offered, mean_size),
                 bench.rates(trial.delivered, mean_size), 100 * trial.lost / trial.sent)
end)

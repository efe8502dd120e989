-- RFC 2544, section 26.1: for each frame size, a binary search for the highest rate with no loss.
local bench = dofile(debug.getinfo(1, "S").source:match("^@(.-)[^/]*$") .. "common.lua")

bench.report("frame,line_percent,no_loss_mpps,no_loss_gbps")
bench.run(function(size, mean_size)
    local passed, failed, rate = 0, bench.max_percent, 0
    local percent = failed
    for _ = 1, bench.steps do
        local trial = bench.trial(percent)
        print(string.format("%s at %.3f%%: %d sent, %d lost", size, percent, trial.sent, trial.lost))
        if trial.lost == 0 then
            passed, rate = percent, trial.offered
        else
            failed = percent
        end
        if passed == failed then
            break
        end
        percent = (passed + failed) / 2
    end
    bench.report("%s,%.3f,%s", size, passed, bench.rates(rate, mean_size))
end)

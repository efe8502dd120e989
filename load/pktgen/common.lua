-- What the Pktgen scripts share. Pktgen's port 0 is a host behind gateway A, and port 1 a host
-- behind gateway B. The environment changes the settings; docs/benchmarking.md lists them.
local bench = {}

local function setting(name, default)
    return os.getenv("PENSTOCK_" .. name) or default
end

local function number(name, default)
    local value = tonumber(setting(name, default))
    if not value or value <= 0 then
        error("PENSTOCK_" .. name .. " must be a number above 0")
    end
    return value
end

local function required(name)
    return setting(name) or error("PENSTOCK_" .. name .. " is not set")
end

-- Frame sizes count the Ethernet header and the FCS, as in RFC 2544.
local IMIX = {64, 594, 64, 64, 594, 64, 1438, 64, 594, 64, 64, 594}
local WIRE_OVERHEAD = 20 -- preamble and gap

local source, destination = setting("SOURCE", "172.16.1.2"), setting("DESTINATION", "172.16.2.2")
local source_mac = setting("SOURCE_MAC", "02:00:00:00:01:02")
local next_mac = required("NEXT_MAC")

bench.seconds = math.ceil(number("SECONDS", 10))
bench.max_percent = number("MAX_PERCENT", 100)
bench.steps = number("STEPS", 10)

local output = assert(io.open(setting("OUTPUT", "pktgen-results.csv"), "w"))

function bench.report(format, ...)
    local line = string.format(format, ...)
    print(line)
    output:write(line, "\n")
    output:flush()
end

local function count(port, field)
    return pktgen.portStats(tostring(port), "port")[port][field]
end

-- Returns the mean frame size.
local function choose_frames(size)
    if size ~= "imix" then
        pktgen.set("0", "seq_cnt", 0)
        pktgen.set("0", "size", tonumber(size) or error("not a frame size: " .. size))
        return tonumber(size)
    end
    local total = 0
    for index, bytes in ipairs(IMIX) do
        pktgen.seqTable(index - 1, "0", {
            eth_dst_addr = next_mac, eth_src_addr = source_mac, ethType = "ipv4", ipProto = "udp",
            ip_dst_addr = destination, ip_src_addr = source .. "/24", sport = 9, dport = 9,
            vlanid = 1, pktSize = bytes, cos = 0, tos = 0, gtpu_teid = 0,
        })
        total = total + bytes
    end
    pktgen.set("0", "seq_cnt", #IMIX)
    return total / #IMIX
end

-- Pktgen reads its counters once a second. Returns just after a reading that shows more sent.
local function next_reading()
    local before = count(0, "opackets")
    for _ = 1, 6000 do
        pktgen.delay(10)
        if count(0, "opackets") ~= before then
            pktgen.delay(10)
            return count(0, "opackets"), count(1, "ipackets")
        end
    end
    error("port 0 sends nothing")
end

-- Sends at `percent` of the line rate. Returns the frames `sent` and `lost` in all, and the frames
-- a second `offered` and `delivered` at the full rate.
function bench.trial(percent)
    local sent, received = count(0, "opackets"), count(1, "ipackets")
    -- Pktgen first fills its buffers, and then makes up for that time in a burst. So start slowly.
    pktgen.set("0", "rate", math.min(percent, 0.05))
    pktgen.start("0")
    next_reading()
    pktgen.set("0", "rate", percent)
    local first_sent, first_received = next_reading()
    local last_sent, last_received
    for _ = 1, bench.seconds do
        last_sent, last_received = next_reading()
    end
    pktgen.stop("0")
    pktgen.delay(2200)
    sent, received = count(0, "opackets") - sent, count(1, "ipackets") - received
    return {
        sent = sent,
        lost = math.max(sent - received, 0),
        offered = (last_sent - first_sent) / bench.seconds,
        delivered = (last_received - first_received) / bench.seconds,
    }
end

-- Returns "Mpps,Gbit/s", the latter as the wire sees it.
function bench.rates(rate, mean_size)
    return string.format("%.4f,%.4f", rate / 1e6, rate * (mean_size + WIRE_OVERHEAD) * 8 / 1e9)
end

-- Calls measure(size, mean_size) for each frame size, and ends Pktgen.
function bench.run(measure)
    pktgen.screen("off")
    pktgen.set_type("0", "ipv4")
    pktgen.set_proto("0", "udp")
    pktgen.set_ipaddr("0", "src", source .. "/24")
    pktgen.set_ipaddr("0", "dst", destination)
    pktgen.set_mac("0", "src", source_mac)
    pktgen.set_mac("0", "dst", next_mac)
    pktgen.set("0", "sport", 9)
    pktgen.set("0", "dport", 9)
    for size in setting("SIZES", "64 128 256 512 1024 1280 1438 imix"):gmatch("%S+") do
        measure(size, choose_frames(size))
    end
    output:close()
    pktgen.quit()
end

return bench

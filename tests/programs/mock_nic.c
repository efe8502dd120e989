// Preloaded into a daemon, this gives its virtual devices the faults of real ones. Byte N of the
// file named by $MOCK_NIC_FILE steers DPDK's port N. An event is raised as its bit is set.
#include <dlfcn.h>
#include <fcntl.h>
#include <rte_ethdev.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    NO_LINK = 1,
    RESET = 2, // it receives nothing until rte_eth_dev_reset()
    RESET_FAILS = 4,
    UNPLUGGED = 8,
};

#define PORTS 8

static const volatile uint8_t *faults;
static struct {
    uint8_t seen;
    rte_eth_dev_cb_fn callback;
    void *context;
} ports[PORTS];

int rte_eth_dev_callback_register(uint16_t id, enum rte_eth_event_type event,
                                  rte_eth_dev_cb_fn callback, void *context)
{
    if (!faults) {
        int fd = open(getenv("MOCK_NIC_FILE"), O_RDONLY);

        faults = mmap(NULL, PORTS, PROT_READ, MAP_SHARED, fd, 0);
        close(fd);
    }
    if (id < PORTS && event == RTE_ETH_EVENT_INTR_RESET) {
        ports[id].seen = faults[id];
        ports[id].callback = callback;
        ports[id].context = context;
    }
    return 0;
}

static uint16_t receive_nothing(void *queue, struct rte_mbuf **frames, uint16_t count)
{
    return 0;
}

int rte_eth_link_get_nowait(uint16_t id, struct rte_eth_link *link)
{
    uint8_t now = faults[id], fresh = now & ~ports[id].seen;

    ports[id].seen = now;
    if (fresh & (RESET | UNPLUGGED)) {
        // Not by its name, since the daemon's other programs have no such symbol.
        struct rte_eth_fp_ops *calls = dlsym(RTLD_DEFAULT, "rte_eth_fp_ops");

        calls[id].rx_pkt_burst = receive_nothing;
        ports[id].callback(id, fresh & RESET ? RTE_ETH_EVENT_INTR_RESET : RTE_ETH_EVENT_INTR_RMV,
                           ports[id].context, NULL);
    }
    *link = (struct rte_eth_link){.link_status = !(now & NO_LINK)};
    return 0;
}

int rte_eth_dev_reset(uint16_t id)
{
    rte_eth_dev_stop(id);
    return faults[id] & RESET_FAILS ? -EIO : 0;
}

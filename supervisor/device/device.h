// Brings the tunnel's device up and down, with its routes and scripts, in OpenVPN's order.
// Requests are served one at a time, each as a list of steps, some of which wait.
#pragma once

#include "supervisor/device/state.h"

struct supervisor;

int device_init(struct supervisor *supervisor);
// Removes whatever is left, without scripts.
void device_free(struct supervisor *supervisor);

// Both answer control when they are done, and return 0 or a negative errno. device_up() takes over
// `plan`, which is NULL if control's was refused.
int device_up(struct supervisor *supervisor, const struct msg_device *request, struct plan *plan);
int device_down(struct supervisor *supervisor, const struct msg_device_down *request);
// Takes the device down for good, and then calls `finished`.
void device_finish(struct supervisor *supervisor, void (*finished)(struct supervisor *supervisor));
// The control process that made the requests has gone, and its replacement must get no answers.
void device_forget_control(struct supervisor *supervisor);

// For working out its routes as it is now.
struct routes_setting device_routes_setting(const struct supervisor *supervisor);

// A client is about to call `remote`, which redirect-gateway must not send into the tunnel.
void device_set_remote(struct supervisor *supervisor, const struct endpoint *remote);

void device_set_link(struct supervisor *supervisor, const struct msg_device_link *link);
// For route-gateway dhcp. `router` is in host order.
void device_set_router(struct supervisor *supervisor, uint32_t router);

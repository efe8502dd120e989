// Keeps the supervisor told of when the certificate, the CA and the revocation list expire.
#pragma once

#include "control/core/control.h"

// Call it whenever control->tls is new. It then follows the files that need no reload.
void dates_report(struct control *control);
void dates_close(struct control *control);

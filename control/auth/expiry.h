// When the certificates and revocation lists that a TLS context uses come to their end.
#pragma once

#include "common/messages/msg_watch.h"

struct tls_context;

// Looks at the files of `crl-verify` and `capath` again, as a handshake would.
void tls_context_expiry(struct tls_context *context, struct msg_expiry *expiry);

#include "peer.h"

Peer* peer_copy(const Peer* peer) { return peer->copy(); }
void peer_run(Peer* peer, const void* x, void* out) { peer->run(x, out); }
void peer_free(Peer* peer) { delete peer; }

#include "runtime/mail.h"

#include <algorithm>

#include "core/fail.h"

namespace plait {
namespace {

size_t lane_of(const Mail::Letter& letter) { return 2 * letter.peer + (letter.is_send ? 1 : 0); }

int64_t bytes_of(const Mail::Letter& letter) {
  return letter.envelope.count * size_of(static_cast<DType>(letter.envelope.dtype));
}

bool is_moved(const Mail::Letter& letter) {
  return letter.is_open && letter.moved == bytes_of(letter);
}

}  // namespace

Mail::Mail(const Members& members, Monitor& monitor, const Rounds& rounds)
    : members_(members),
      monitor_(monitor),
      rounds_(rounds),
      pipes_(2 * members.hosts.size()),
      busy_in_pass_(pipes_.size()) {}

Pipe& Mail::pipe_of(const Letter& letter) {
  std::unique_ptr<Pipe>& pipe = pipes_[lane_of(letter)];
  if (!pipe) pipe = open_pipe(members_, monitor_.remote(), letter.peer, letter.is_send);
  return *pipe;
}

bool Mail::advance(Letter& letter) {
  Pipe& pipe = pipe_of(letter);
  const bool was_open = letter.is_open;
  if (!was_open) {
    Envelope& sent = letter.is_send ? letter.envelope : letter.received;
    if (pipe.move(reinterpret_cast<std::byte*>(&sent), sizeof(sent)) == 0) return false;
    if (sent.count != letter.envelope.count || sent.dtype != letter.envelope.dtype) {
      monitor_.fail_call(
          fmt::format("rank {} sent {} {} values but rank {} expected {} {} values", letter.peer,
                      sent.count, name_of(static_cast<DType>(sent.dtype)), members_.rank,
                      letter.envelope.count, name_of(static_cast<DType>(letter.envelope.dtype))));
    }
    letter.is_open = true;
  }
  const int64_t left = bytes_of(letter) - letter.moved;
  const int64_t moved = left == 0 ? 0 : pipe.move(letter.data + letter.moved, left);
  letter.moved += moved;
  return !was_open || moved > 0;
}

void Mail::deliver(std::span<Letter> letters) {
  const auto is_done = [&](const Letter& letter) {
    return is_moved(letter) && pipe_of(letter).is_settled();
  };
  const auto awaited = [&] {
    std::vector<int> peers;
    for (const Letter& letter : letters) {
      if (!is_done(letter) && std::count(peers.begin(), peers.end(), letter.peer) == 0) {
        peers.push_back(letter.peer);
      }
    }
    return peers;
  };
  const auto advance_all = [&] {
    ++pass_;
    bool has_moved = false;
    for (Letter& letter : letters) {
      if (is_moved(letter) || busy_in_pass_[lane_of(letter)] == pass_) continue;
      // Read first: all that the peer did before that round is then visible. Not on every pass,
      // since it takes the peer's flag from its cache.
      const bool peer_has_gone_on = pass_ % 256 == 0 && rounds_.is_ahead(letter.peer);
      const bool has_advanced = advance(letter);
      if (!has_advanced && peer_has_gone_on) {
        monitor_.fail_call(fmt::format("rank {} {} rank {}, which has called a collective instead",
                                       members_.rank, letter.is_send ? "sends to" : "receives from",
                                       letter.peer));
      }
      has_moved |= has_advanced;
      if (!is_moved(letter)) busy_in_pass_[lane_of(letter)] = pass_;
    }
    return has_moved;
  };
  const auto all_done = [&] { return std::all_of(letters.begin(), letters.end(), is_done); };
  while (!all_done()) {
    monitor_.wait_until([&] { return advance_all() || all_done(); }, {awaited, false});
  }
}

}  // namespace plait

#include "transport.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>
#include <vector>

#include "convert.h"
#include "core/fail.h"
#include "group.h"
#include "ops/group_options.h"
#include "runtime/tcp/transport.h"

namespace plait::python {
namespace {

class PythonTransport final : public Transport {
 public:
  explicit PythonTransport(nb::handle object) : held_(new Held{nb::borrow(object)}) {}
  PythonTransport(const PythonTransport&) = delete;
  PythonTransport& operator=(const PythonTransport&) = delete;
  ~PythonTransport() override {
    if (!nb::is_alive()) return;  // with Python gone, its objects cannot be released
    const nb::gil_scoped_acquire gil;
    delete held_;
  }

  void start_send(int peer, int tag, const void* data, int64_t bytes, bool* done) override {
    start("start_send", peer, tag, const_cast<void*>(data), bytes, done);
  }

  void start_recv(int peer, int tag, void* data, int64_t bytes, bool* done) override {
    start("start_recv", peer, tag, data, bytes, done);
  }

  void poll() override {
    in_python([&] {
      std::erase_if(held_->transfers, [](const Pending& transfer) {
        if (!nb::bool_(transfer.future.attr("done")())) return false;
        transfer.future.attr("result")();
        return *transfer.done = true;
      });
    });
  }

  std::shared_ptr<Transport> split(std::span<const int> ranks) override {
    std::shared_ptr<Transport> result;
    in_python([&] {
      nb::list list;
      for (const int rank : ranks) list.append(rank);
      result = to_transport(held_->object.attr("split")(list));
    });
    return result;
  }

  void close(std::shared_ptr<void> buffers, bool failed) override {
    auto* kept = new std::shared_ptr<void>(std::move(buffers));
    in_python([&] {
      held_->transfers.clear();
      const auto release = [](void* held) noexcept {
        delete static_cast<std::shared_ptr<void>*>(held);
      };
      held_->object.attr("close")(nb::capsule(kept, release), failed);
    });
  }

 private:
  struct Pending {
    nb::object future;
    bool* done;
  };
  struct Held {
    nb::object object;
    std::vector<Pending> transfers;
  };

  template <typename Body>
  static void in_python(const Body& body) {
    if (!nb::is_alive()) fail("the transport is gone, since Python has ended");
    const nb::gil_scoped_acquire gil;
    try {
      body();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_Exception)) throw;
      fail("the transport failed: {}", nb::str(error.value()).c_str());
    }
  }

  void start(const char* method, int peer, int tag, void* data, int64_t bytes, bool* done) {
    in_python([&] {
      const nb::object view =
          nb::steal(PyMemoryView_FromMemory(static_cast<char*>(data), bytes, PyBUF_WRITE));
      held_->transfers.push_back({held_->object.attr(method)(peer, tag, view), done});
    });
  }

  Held* held_;
};

struct TcpTransport {
  std::shared_ptr<Transport> transport;
};

TcpTransport connect_tcp(const tcp::Listener& listener, int rank,
                         const std::vector<std::optional<nb::bytes>>& given, nb::handle timeout) {
  tcp::Cards cards(given.size());
  for (size_t peer = 0; peer < given.size(); ++peer) {
    if (!given[peer]) continue;
    if (given[peer]->size() != sizeof(tcp::Card)) fail("rank {} could not open a port", peer);
    std::memcpy(&cards[peer].emplace(), given[peer]->c_str(), sizeof(tcp::Card));
  }
  const Patience patience = patience_of("connect", options_for("connect", timeout));
  return {without_gil([&] { return tcp::connect(rank, listener, cards, patience); })};
}

}  // namespace

std::shared_ptr<Transport> to_transport(nb::handle object) {
  if (nb::isinstance<TcpTransport>(object)) return nb::cast<TcpTransport&>(object).transport;
  return std::make_shared<PythonTransport>(object);
}

void bind_tcp(nb::module_& module) {
  const nb::class_<TcpTransport> transport(module, "TcpTransport");
  module.def("own_address", tcp::own_address, nb::arg("interface").none());
  nb::class_<tcp::Listener>(module, "Listener")
      .def(nb::init<const std::string&>())
      .def_prop_ro(
          "card",
          [](const tcp::Listener& self) { return nb::bytes(&self.card(), sizeof(tcp::Card)); })
      .def("connect", connect_tcp);
}

}  // namespace plait::python
